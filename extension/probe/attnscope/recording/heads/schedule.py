"""Which light steps have their heads measured."""

from __future__ import annotations

import time

# Of the training's time.
_TIME_SHARE = 0.01
_MAX_INTERVAL = 100
# Early steps are measured more often, since a short run would otherwise have no history.
_STEPS_SO_FAR_PER_INTERVAL = 8


class Schedule:
    def __init__(self, every: int | None) -> None:
        self._every = every
        self.start_over()

    def start_over(self) -> None:
        self._measured_at, self._due_time = 0, 0.0
        self._is_hastened = False

    def note_measured(self, step: int, seconds: float) -> None:
        self._measured_at, self._due_time = step, time.monotonic() + seconds / _TIME_SHARE

    def hasten(self) -> None:
        """The next step is measured in any case."""
        self._is_hastened = True

    def is_due(self, step: int) -> bool:
        was_hastened, self._is_hastened = self._is_hastened, False
        if self._every is not None:
            return was_hastened or step % self._every == 0
        longest = min(_MAX_INTERVAL, step // _STEPS_SO_FAR_PER_INTERVAL)
        is_late = step - self._measured_at >= longest
        return was_hastened or is_late or time.monotonic() >= self._due_time
