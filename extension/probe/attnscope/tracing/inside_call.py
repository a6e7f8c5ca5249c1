"""Marks a thread whose operations belong to one attention call, and are not the script's own."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class _ThreadState(threading.local):
    # Tensor subclasses dispatch back into a patched function, and one kernel may wrap another.
    is_inside_call = False
    calls_made = 0
    # In an experiment on a model, this makes each call of a library's attention function.
    run_attention: Callable[..., Any] | None = None


this_thread = _ThreadState()


class inside_call:
    """A class and not a generator, which would cost each call of a light step a microsecond."""

    def __enter__(self) -> None:
        self._was_inside, this_thread.is_inside_call = this_thread.is_inside_call, True

    def __exit__(self, *_: object) -> None:
        this_thread.is_inside_call = self._was_inside
