"""The time that may go into running a script's kernels again."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from attnscope import torch_api
from attnscope.attention import AttentionCalls
from attnscope.ranks import own_rank

Result = TypeVar("Result")

_SECONDS_FOR_ONE = 10
_SECONDS_FOR_ALL = 60


class Experiments:
    def __init__(self, calls: AttentionCalls) -> None:
        self._calls = calls
        self._seconds_left = float(_SECONDS_FOR_ALL)

    def seconds_for(self, work: Callable[[], object]) -> float:
        """The script's own call may have spent its time compiling."""
        began = time.perf_counter()
        self.run(0, work)
        return time.perf_counter() - began

    def run(self, seconds: float, work: Callable[[], Result]) -> Result | None:
        """Never among several ranks, where a kernel that communicates would hang on its own."""
        has_time = seconds <= min(_SECONDS_FOR_ONE, self._seconds_left)
        if own_rank() is not None or not (has_time and torch_api.KERNELS.is_on):
            return None
        began = time.perf_counter()
        try:
            with self._calls.entered():
                return work()
        except Exception:  # the kernel's own, most likely
            return None
        finally:
            self._seconds_left -= time.perf_counter() - began
