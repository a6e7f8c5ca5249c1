"""How many more times a model may be run."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from attnscope.experiments.model.rerun.rerun import Unsupported

_PASSES = 12
# A small model may have more passes, while they are this quick in all.
_SECONDS_FOR_MORE_PASSES = 0.85
_SECONDS = 120


class Budget:
    def __init__(self, is_on_cpu: bool) -> None:
        # On a CPU, other programs' load should not decide what is tested.
        self._clock = time.thread_time if is_on_cpu else time.perf_counter
        self.passes = 0
        self.seconds_per_pass = 0.0
        self._seconds = self._seconds_on_faults = 0.0
        self._began: float | None = None
        self._has_found_fault = False

    @contextmanager
    def timed(self) -> Iterator[None]:
        self._began = self._clock()
        try:
            yield
        finally:
            self._seconds, self._began = self._spent, None

    @contextmanager
    def after_a_fault(self) -> Iterator[None]:
        """Passes that explain a fault are limited only by time."""
        self._has_found_fault, before = True, self._spent
        try:
            yield
        finally:
            self._has_found_fault = False
            self._seconds_on_faults += self._spent - before

    def take_pass(self) -> None:
        ahead = self._spent + self.seconds_per_pass
        has_passes = (
            self.passes < _PASSES or ahead - self._seconds_on_faults < _SECONDS_FOR_MORE_PASSES
        )
        if ahead > _SECONDS or not (has_passes or self._has_found_fault):
            raise Unsupported("time")
        self.passes += not self._has_found_fault

    @property
    def _spent(self) -> float:
        return self._seconds + (0 if self._began is None else self._clock() - self._began)
