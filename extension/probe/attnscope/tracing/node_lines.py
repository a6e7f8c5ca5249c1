"""The user's line behind each autograd node.

Anomaly mode asks `torch.fx.traceback.format_stack` for a trace whenever a node is made. With its
NaN check off and a one-line answer, that is cheap and touches no number.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from attnscope import torch_api
from attnscope.base.locations import Line, user_line
from attnscope.tensors.graph import Node
from attnscope.torch_api import internals

_ENTRY = re.compile(r'  File "(.*)", line (\d+)\n')


@functools.cache
def install() -> None:
    if not (torch_api.LINES.is_on and torch_api.format_stack):
        return
    original: Callable[[], list[str]] = getattr(*torch_api.format_stack)

    def format_stack() -> list[str]:
        if torch_api.has_preserved_node_meta():
            return original()
        line = user_line(sys._getframe())
        entries = [] if line is None else [f'  File "{line[0]}", line {line[1]}\n']
        # The script turned anomaly mode on itself, and expects the whole trace.
        return original()[:-1] + entries if torch.is_anomaly_check_nan_enabled() else entries

    setattr(*torch_api.format_stack, format_stack)


def keep_enabled() -> None:
    """Scripts often call `set_detect_anomaly(False)`."""
    if torch_api.LINES.is_on and not torch.is_anomaly_enabled():
        torch.set_anomaly_enabled(True, False)


def disable() -> None:
    """Unless the script turned anomaly mode on itself."""
    if torch.is_anomaly_enabled() and not torch.is_anomaly_check_nan_enabled():
        torch.set_anomaly_enabled(False, True)


@contextmanager
def paused() -> Iterator[None]:
    was_enabled = torch.is_anomaly_enabled()
    disable()
    try:
        yield
    finally:
        if was_enabled:
            keep_enabled()


def line_of(node: Node) -> Line | None:
    entries = node.metadata.get(internals.NODE_TRACEBACK)
    match = _ENTRY.fullmatch(entries[-1]) if entries else None
    return None if match is None else (match[1], int(match[2]))
