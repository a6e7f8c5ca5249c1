"""Lets a watched script that is being stopped finish its `finally` blocks and its saves."""

from __future__ import annotations

import _thread
import errno
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from attnscope.base.imports import after_import
from attnscope.base.patching import Function, patch

_A_WEEK_S = 7 * 24 * 3600
_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EINVAL)


def allow_orderly_stop(capture: Path, *, is_first: bool) -> None:
    # A shell starts `python train.py &` with SIGINT ignored, and Python then leaves it so.
    if is_first and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            _ignore_closed_pipe(getattr(stream.buffer, "raw", stream.buffer))
    after_import("torch.distributed.elastic.multiprocessing.api", _wait_for_workers)
    if sys.platform == "win32":
        threading.Thread(target=interrupt_on_request, args=[capture], daemon=True).start()


def interrupt_on_request(capture: Path) -> None:
    """Windows has no signal for another process, so the engine makes this file."""
    while not (capture / ".interrupt").exists():
        time.sleep(0.2)
    _thread.interrupt_main()


def _ignore_closed_pipe(file: Any) -> None:
    """Drops output once the editor, terminal or `tee` has gone, so that `print` does not raise."""

    def write_or_drop(write: Function, data: Any) -> Any:
        try:
            return write(data)
        except OSError as error:
            if error.errno not in _READER_IS_GONE:
                raise
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), file.fileno())
            return write(data)

    patch(file, "write", write_or_drop)


def _wait_for_workers(api: ModuleType) -> None:
    """torchrun passes a signal on to its workers, and would kill them 30 seconds later."""

    def close_without_limit(close: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.exc_info()[1], getattr(api, "SignalException", ())):
            return close(self, args[0] if args else kwargs.get("death_sig"), timeout=_A_WEEK_S)
        return close(self, *args, **kwargs)

    with suppress(AttributeError):
        patch(api.PContext, "close", close_without_limit)
