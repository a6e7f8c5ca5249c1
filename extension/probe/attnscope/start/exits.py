"""Records how the process ends, since a shell or a launcher may not pass its status on."""

from __future__ import annotations

import atexit
import builtins
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from attnscope.base.fields import Json
from attnscope.base.frames import outward
from attnscope.base.locations import describe_exception
from attnscope.base.patching import Function, patch
from attnscope.capture.log import EventLog
from attnscope.recording import suites

_MAX_REASON = 500

_uncaught_status: int | None = None
_uncaught_reason: str | None = None
_thread_errors: list[Json] = []


class _ExitStatus:
    """Attached to a SystemExit. If it is freed with no Python frame running, nothing caught it."""

    def __init__(self, code: object, reason: str | None) -> None:
        self._status = code if isinstance(code, int) else int(code is not None)
        self._reason = reason

    def __del__(self, own_frame: Callable[[], Any] = sys._getframe) -> None:
        global _uncaught_status, _uncaught_reason
        if own_frame().f_back is None:
            _uncaught_status, _uncaught_reason = int(self._status), self._reason


def record_end(log: EventLog) -> None:
    atexit.register(_at_exit, log)
    patch(sys, "exit", _note_status)
    # `site` adds exit and quit, which share a class, before it imports sitecustomize.
    patch(type(builtins.exit), "__call__", _note_status)
    patch(threading, "excepthook", partial(_note_thread_error, log))
    patch(os, "kill", partial(_note_termination, log))
    # These end the process without running atexit's handlers.
    for name in ("_exit", "execv", "execve"):
        patch(os, name, partial(_write_end_first, log))


def _at_exit(log: EventLog) -> None:
    # The interpreter sets this for an uncaught exception, and pytest for one in the last test.
    error = None if suites.has_run_tests() else getattr(sys, "last_value", None)
    if error is not None or log.is_open:
        exception = describe_exception(error) if error else next(iter(_thread_errors), None)
        reason = _uncaught_reason if _uncaught_status else None
        log.write("end", exception=exception, status=_uncaught_status or None, reason=reason)


def _note_status(exit_: Function, /, *args: Any, **kwargs: Any) -> None:
    try:
        exit_(*args, **kwargs)
    except SystemExit as error:
        vars(error)["_attnscope_status"] = _ExitStatus(error.code, _reason_for(error))
        raise


def _reason_for(error: SystemExit) -> str | None:
    """Its own text, the message that argparse has printed, or the error that was being handled."""
    parsers = (f for f in outward(sys._getframe()) if f.f_globals.get("__name__") == "argparse")
    printed = next((frame.f_locals.get("message") for frame in parsers), None)
    given = error.code if isinstance(error.code, (str, Exception)) else None
    with suppress(Exception):  # it runs the script's own __str__
        return str(given or printed or error.__context__ or "").strip()[:_MAX_REASON] or None
    return None


def _note_thread_error(log: EventLog, hook: Function, raised: threading.ExceptHookArgs) -> None:
    """A process exits with 0 even if the thread that was training has raised."""
    if raised.thread in log.threads and isinstance(raised.exc_value, Exception):
        _thread_errors.append(describe_exception(raised.exc_value))
    hook(raised)


def _note_termination(log: EventLog, kill: Function, pid: int, number: int, /) -> None:
    """A worker that the script itself terminates logs no end, and has not failed."""
    kill(pid, number)
    is_ending = number in (signal.SIGTERM, getattr(signal, "SIGKILL", None))
    if is_ending and log.is_open and 0 < pid != os.getpid():
        log.write("terminated", pid=pid)


def _write_end_first(log: EventLog, leave: Function, /, *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else kwargs.get("status")
    if log.is_open:
        log.write("end", status=first if isinstance(first, int) and first else None)
    return leave(*args, **kwargs)
