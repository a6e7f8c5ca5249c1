"""Starts recording in a fresh interpreter, and records how it ends."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from pathlib import Path

from attnscope.imports import after_import
from attnscope.locations import describe_exception
from attnscope.log import EventLog

_FIRST_PROCESS = "ATTNSCOPE_FIRST_PROCESS"


def start_from_environment() -> None:
    capture = os.environ.get("ATTNSCOPE_CAPTURE")
    if not capture:
        return
    log = EventLog(Path(capture))
    if _FIRST_PROCESS not in os.environ:
        os.environ[_FIRST_PROCESS] = str(os.getpid())
        log.open()
    after_import("torch", lambda _: _attach_to_torch(log))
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
