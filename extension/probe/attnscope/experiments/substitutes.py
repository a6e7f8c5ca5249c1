"""Gives one model another's attention outputs, so that a comparison can look past a difference."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from attnscope.base.locations import Line
from attnscope.tracing.dataflow.kinds import rows_looked_up
from attnscope.tracing.dataflow.node import Node
from attnscope.tracing.operation import Operation


class Substitutes:
    """The folder has each call's float32 output, and `shifts.json` for tables of positions."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._shifts = json.loads((folder / "shifts.json").read_bytes()) if folder else []

    @property
    def has_shifts(self) -> bool:
        return bool(self._shifts)

    def replace_output(self, call_id: int, out: Tensor) -> None:
        if self._folder and (file := self._folder / f"{call_id}.float32").exists():
            values = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.float32)
            # Through `.data`, or autograd would refuse the output that it has saved.
            out.data.copy_(values.view(out.shape))

    def shifted(self, op: Operation, parents: list[Node], line: Line | None) -> Operation | None:
        """The lookup with its positions moved, if it is one of those to shift."""
        rows = rows_looked_up(op, parents) if parents else None
        if rows is None:
            return None
        table = op.tensors[op.name == "embedding"]
        for shift in self._shifts:
            if shift["shape"] == list(table.shape) and line and shift["line"] == line[1]:
                return _with_rows(op, rows, _moved(rows, shift["by"]))
        return None


def _moved(rows: Tensor | slice, by: int) -> Tensor | slice:
    if isinstance(rows, Tensor):
        return rows + by
    return slice((rows.start or 0) + by, rows.stop and rows.stop + by, rows.step)


def _with_rows(op: Operation, old: object, new: object) -> Operation:
    def replaced(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(replaced, value))
        return new if value is old else value

    return op.with_arguments(*replaced(op.args), **op.kwargs)
