"""Tells the user's code from libraries, and names lines in it."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import NamedTuple

from attnscope.base.fields import Json
from attnscope.base.frames import outward

Line = tuple[str, int]

_PROBE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_TEXT_LIMIT = 2000


class WrittenLine(NamedTuple):
    """A line as the user knows it, where Python knows it by another file and number."""

    name: str
    number: int
    text: str


_written: Callable[[Line], WrittenLine | None] | None = None


def rename_lines(written: Callable[[Line], WrittenLine | None] | None) -> None:
    global _written
    _written = written


@cache
def is_user_file(file: str) -> bool:
    if file.startswith("<ipython-input"):
        return True
    # On Windows one folder can be spelt `Lib` or `lib`, and with either slash.
    path = os.path.normcase(file)
    parts = set(path.split(os.sep))
    # The second is a kernel's build in the Hugging Face cache.
    if path.startswith("<") or _PACKAGE_FOLDERS & parts or {"snapshots", "build"} <= parts:
        return False
    return not path.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = (_PROBE_FOLDER, sysconfig.get_path("stdlib"))
    return tuple(os.path.normcase(folder + os.sep) for folder in folders)


def _package_of(frame: FrameType) -> str:
    package: str = frame.f_globals.get("__package__") or frame.f_globals.get("__name__") or ""
    return package.partition(".")[0]


def is_user_frame(frame: FrameType) -> bool:
    # A build from source lives outside site-packages, as does the code that Inductor writes.
    is_library = _package_of(frame) in ("torch", "triton")
    return not is_library and is_user_file(frame.f_code.co_filename)


def is_in_library(innermost: FrameType) -> bool:
    """Whether the code that called PyTorch is an installed package's, and not the user's."""
    callers = (f for f in outward(innermost) if _package_of(f) not in ("torch", "attnscope"))
    caller = next(callers, None)
    return caller is not None and not is_user_frame(caller)


def user_line(innermost: FrameType | None) -> Line | None:
    frame = next(filter(is_user_frame, outward(innermost)), None)
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def describe_line(line: Line | None) -> Json | None:
    if line is None:
        return None
    if written := _written and _written(line):
        text = written.text.strip()[:_TEXT_LIMIT]
        return {"file": written.name, "line": written.number, "text": text}
    file, number = line
    text = linecache.getline(file, number).strip()[:_TEXT_LIMIT]
    return {
        "file": file if file.startswith("<") else os.path.abspath(file),
        "line": number,
        "text": text,
    }


def describe_exception(error: BaseException) -> Json:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [(f.f_code.co_filename, number) for f, number in frames if is_user_frame(f)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append((error.filename, error.lineno))
        message = error.msg
    described: Json = {"type": type(error).__name__, "message": message[:_TEXT_LIMIT]}
    # The traceback of an error that is still propagating has no frame of the user's yet.
    if line := lines[-1] if lines else user_line(sys._getframe()):
        described["location"] = describe_line(line)
    if isinstance(error, ModuleNotFoundError) and error.name:
        described["missingModule"] = error.name
    return described
