"""Ends the script by an exception, so that its `finally` blocks run."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from attnscope.base.frames import outward
from attnscope.base.locations import is_user_frame


class Stopped(SystemExit):
    """Raised in the script once the requested steps are done, or NaN has ended the training."""

    is_failure = False


class Stopper:
    def __init__(self, before_exit: Callable[[], None], *, is_real_run: bool) -> None:
        self._before_exit = before_exit
        self._stopped: Stopped | None = None
        self._thread: threading.Thread | None = None
        # Under watch the script may need to save a checkpoint, so the stop is raised a few times.
        self._attempts_left = 3 if is_real_run else 0
        # False in a notebook, whose kernel must keep running.
        self.may_exit = True

    @property
    def has_stopped(self) -> bool:
        return self._stopped is not None

    def stop(self, status: int, *, is_failure: bool) -> None:
        self._stopped, self._thread = Stopped(status), threading.current_thread()
        self._stopped.is_failure = is_failure
        raise self._stopped

    def stop_again_if_swallowed(self) -> None:
        """A bare `except:` around the training step swallows SystemExit."""
        stopped, thread = self._stopped, self._thread
        if stopped is None or thread is not threading.current_thread():
            return
        # The script is cleaning up, in a handler or at exit, and may evaluate before it saves.
        if self._is_being_handled() or not thread.is_alive():
            return
        if not self.may_exit:
            raise stopped
        if self._attempts_left > 0:
            self._attempts_left -= 1
            self._raise_after_the_handler(stopped)
            raise stopped
        self._before_exit()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(stopped.code or 0))

    def _is_being_handled(self) -> bool:
        error = sys.exc_info()[1]
        while error is not None and error is not self._stopped:
            error = error.__context__
        return error is not None

    def _raise_after_the_handler(self, stopped: Stopped) -> None:
        """Raises at the first line after the `except` block, which is outside its `try`."""

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if event == "line" and not self._is_being_handled() and frame in handling:
                raise stopped
            if self._is_being_handled():
                handling.add(frame)
            return trace

        handling: set[FrameType] = set()
        sys.settrace(lambda *_: None)
        for frame in filter(is_user_frame, outward(sys._getframe())):
            frame.f_trace = trace
