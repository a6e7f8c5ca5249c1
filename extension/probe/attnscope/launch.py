"""Starts recording in a fresh interpreter, and records how it ends."""

from __future__ import annotations

import atexit
import importlib.abc
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from attnscope.locations import describe_exception
from attnscope.log import EventLog

_FIRST_PROCESS = "ATTNSCOPE_FIRST_PROCESS"


class _AfterImport(importlib.abc.MetaPathFinder):
    """Waits for the script's own import: it may set CUDA_VISIBLE_DEVICES or threads before it."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != self._name:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(fullname, path) for finder in others)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            self._callback()

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


def start_from_environment() -> None:
    capture = os.environ.get("ATTNSCOPE_CAPTURE")
    if not capture:
        return
    log = EventLog(Path(capture))
    if _FIRST_PROCESS not in os.environ:
        os.environ[_FIRST_PROCESS] = str(os.getpid())
        log.open()
    sys.meta_path.insert(0, _AfterImport("torch", lambda: _attach_to_torch(log)))
    atexit.register(_record_end, log)


def _attach_to_torch(log: EventLog) -> None:
    steps = os.environ.get("ATTNSCOPE_STEPS")
    try:
        from attnscope.patches import attach

        attach(log, step_limit=int(steps) if steps else None)
    except Exception:
        log.write("probe-error", message=traceback.format_exc())


def _record_end(log: EventLog) -> None:
    # The interpreter sets this for an uncaught exception, whoever owns sys.excepthook.
    error = getattr(sys, "last_value", None)
    if error is not None or log.is_open:
        log.write("end", exception=None if error is None else describe_exception(error))
