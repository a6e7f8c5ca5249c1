"""Counts steps, and ends the script when the check is done."""

from __future__ import annotations

import os
import sys

from attnscope.log import EventLog


class Steps:
    """A step is one optimizer step, taken or skipped; without an optimizer, one backward."""

    def __init__(self, log: EventLog, limit: int | None) -> None:
        self._log = log
        self._limit = limit
        self._backward_ran = False
        self._stopped = False
        self.current = 0
        self.has_optimizer = False
        self.went_nonfinite = False
        self.loss_scale: float | None = None

    @property
    def loss_is_scaled(self) -> bool:
        """Whether an overflow now would be a GradScaler finding its level."""
        return self.loss_scale is not None and self.loss_scale > 1

    def after_backward(self) -> None:
        self._backward_ran = True
        if self.went_nonfinite and not self.loss_is_scaled:
            self._stop("nonfinite")
        if not self.has_optimizer:
            self.end_step()

    def end_step(self, *, skipped: bool = False) -> None:
        # Several optimizers that share one backward make one step.
        if not self._backward_ran:
            return
        self._log.write("step", step=self.current, skipped=skipped)
        self.current += 1
        self._backward_ran = self.went_nonfinite = False
        self.loss_scale = None
        if self._limit is not None and self.current >= self._limit:
            self._stop("steps")

    def _stop(self, reason: str) -> None:
        self._stopped = True
        self._log.write("stop", reason=reason)
        raise SystemExit(0)

    def exit_if_stopped(self) -> None:
        """A bare `except:` around the training step swallows SystemExit."""
        if self._stopped:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)
