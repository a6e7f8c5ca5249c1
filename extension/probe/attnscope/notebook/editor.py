"""Lets the editor check a cell without editing it: its next run goes through `%%attnscope`."""

from __future__ import annotations

import json
from typing import NamedTuple

from attnscope.notebook.cells import Cell, Shell


class Request(NamedTuple):
    """extension/editor/notebooks/kernel.ts writes it."""

    cell: Cell
    # The notebook's other cells, with those that ran last first.
    others: list[Cell]
    # A folder that the editor has made.
    capture: str
    # The magic's options, and those of `attnscope report`.
    options: list[str]
    report_options: list[str]
    engine: list[str]
    env: dict[str, str]


class _ThroughMagic:
    """An input transformer. IPython may call it several times for one run, and for other cells."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def __call__(self, lines: list[str]) -> list[str]:
        source = "".join(lines)
        if not _is_same(source, self.request.cell.source):
            return lines
        return lines if is_magic(source) else ["%%attnscope\n", *lines]


def is_magic(source: str) -> bool:
    return source.split()[:1] == ["%%attnscope"]


def _is_same(one: str, other: str) -> bool:
    return one.strip().splitlines() == other.strip().splitlines()


def request_check(shell: Shell, encoded: str) -> None:
    fields = json.loads(encoded)
    cell, others = Cell(**fields.pop("cell")), [Cell(**each) for each in fields.pop("others")]
    withdraw(shell)
    shell.input_transformers_cleanup.insert(0, _ThroughMagic(Request(cell, others, **fields)))


def withdraw(shell: Shell) -> Request | None:
    """Returns the request, if it was still waiting."""
    transformers = shell.input_transformers_cleanup
    waiting = [each for each in transformers if isinstance(each, _ThroughMagic)]
    transformers[:] = [each for each in transformers if each not in waiting]
    return waiting[0].request if waiting else None


def take_request(shell: Shell, body: str) -> Request | None:
    """The request for the cell that has this body. Another cell may be ahead in the queue."""
    for each in shell.input_transformers_cleanup:
        if isinstance(each, _ThroughMagic):
            source = each.request.cell.source.strip()
            if is_magic(source):
                source = source.partition("\n")[2]
            if source.split() == body.split():
                return withdraw(shell)
    return None
