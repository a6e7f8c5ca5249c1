"""Records how the process ends, since a shell or a launcher may not pass its status on."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from attnscope import suites
from attnscope.locations import describe_exception
from attnscope.log import EventLog

_uncaught_status: int | None = None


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
    _patch_sys_exit()
    # These leave without running atexit's handlers.
    _end_before(log, "_exit", lambda status: status)
    for name in ("execv", "execve"):
        _end_before(log, name, lambda *_, **__: None)


def _at_exit(log: EventLog) -> None:
    # The interpreter sets this for an uncaught exception, and pytest for one in the last test.
    error = None if suites.has_run_tests() else getattr(sys, "last_value", None)
    if error is not None or log.is_open:
        exception = None if error is None else describe_exception(error)
        log.write("end", exception=exception, status=_uncaught_status or None)


def _patch_sys_exit() -> None:
    original = sys.exit

    @functools.wraps(original)
    def exit_(status: Any = None, /) -> Any:
        try:
            original(status)
        except SystemExit as request:
            vars(request)["_attnscope_status"] = _ExitStatus(request.code)
            raise

    sys.exit = exit_


def _end_before(log: EventLog, name: str, status_of: Callable[..., int | None]) -> None:
    original = getattr(os, name)

    @functools.wraps(original)
    def leave(*args: Any, **kwargs: Any) -> Any:
        if log.is_open:
            log.write("end", status=status_of(*args, **kwargs) or None)
        return original(*args, **kwargs)

    setattr(os, name, leave)
