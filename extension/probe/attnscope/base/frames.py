"""Walks the Python stack."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from types import FrameType


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_called_from(python_module: str) -> bool:
    return any(each.f_globals.get("__name__") == python_module for each in outward(sys._getframe()))


def raised_in(error: BaseException) -> str | None:
    """The name of the module whose code raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames[-1].f_globals.get("__name__") if frames else None
