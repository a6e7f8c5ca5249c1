"""Records how the process ends, since a shell or a launcher may not pass its status on."""

from __future__ import annotations

import atexit
import builtins
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from attnscope import suites
from attnscope.locations import describe_exception
from attnscope.log import EventLog, Json

_uncaught_status: int | None = None
_thread_errors: list[Json] = []


class _ExitStatus:
    """Held by a SystemExit. If no Python code is running when it is freed, nothing caught it."""

    def __init__(self, code: object) -> None:
        self._status = code if isinstance(code, int) else int(code is not None)

    def __del__(self, own_frame: Callable[[], Any] = sys._getframe) -> None:
        global _uncaught_status
        if own_frame().f_back is None:
            _uncaught_status = int(self._status)


def record_end(log: EventLog) -> None:
    atexit.register(_at_exit, log)
    _note_status(sys, "exit")
    # `site` adds exit and quit, which share a class, before it imports sitecustomize.
    _note_status(type(builtins.exit), "__call__")
    _note_thread_errors(log)
    _note_terminations(log)
    # These leave without running atexit's handlers.
    _end_before(log, "_exit", lambda status: status)
    for name in ("execv", "execve"):
        _end_before(log, name, lambda *_, **__: None)


def _at_exit(log: EventLog) -> None:
    # The interpreter sets this for an uncaught exception, and pytest for one in the last test.
    error = None if suites.has_run_tests() else getattr(sys, "last_value", None)
    if error is not None or log.is_open:
        exception = describe_exception(error) if error else next(iter(_thread_errors), None)
        log.write("end", exception=exception, status=_uncaught_status or None)


def _note_status(owner: object, name: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def exit_(*args: Any, **kwargs: Any) -> Any:
        try:
            original(*args, **kwargs)
        except SystemExit as request:
            vars(request)["_attnscope_status"] = _ExitStatus(request.code)
            raise

    setattr(owner, name, exit_)


def _note_thread_errors(log: EventLog) -> None:
    """A process exits with 0 although the thread that was training has died."""
    original = threading.excepthook

    def hook(raised: threading.ExceptHookArgs) -> None:
        if raised.thread in log.threads and isinstance(raised.exc_value, Exception):
            _thread_errors.append(describe_exception(raised.exc_value))
        original(raised)

    threading.excepthook = hook


def _note_terminations(log: EventLog) -> None:
    """A worker that the script itself ends leaves no exit, and has not failed."""
    original = os.kill

    @functools.wraps(original)
    def kill(pid: int, number: int, /) -> None:
        original(pid, number)
        is_ending = number in (signal.SIGTERM, getattr(signal, "SIGKILL", None))
        if is_ending and log.is_open and 0 < pid != os.getpid():
            log.write("terminated", pid=pid)

    os.kill = kill


def _end_before(log: EventLog, name: str, status_of: Callable[..., int | None]) -> None:
    original = getattr(os, name)

    @functools.wraps(original)
    def leave(*args: Any, **kwargs: Any) -> Any:
        if log.is_open:
            log.write("end", status=status_of(*args, **kwargs) or None)
        return original(*args, **kwargs)

    setattr(os, name, leave)
