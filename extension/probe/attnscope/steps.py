"""Counts steps, and ends the script when the check is done."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Literal

from attnscope.log import EventLog, Json

_SILENCED = re.compile(r"#\s*attnscope:\s*ignore", re.IGNORECASE)
# Halving a scale this often takes it from 2^32 to 1.
_OVERFLOWS_WAITED_OUT = 32


class Steps:
    """A step is one optimizer step, taken or skipped; without an optimizer, one backward."""

    def __init__(self, log: EventLog, limit: int | None) -> None:
        self._log = log
        self._limit = limit
        self._backward_ran = False
        self._stopped = False
        self._nonfinite: Literal["fault", "overflow", "silenced"] | None = None
        self._backwards_since_overflow = 0
        self._overflowed_elsewhere = False
        self.current = 0
        self.has_optimizer = False
        self.loss_scale: float | None = None

    @property
    def loss_is_scaled(self) -> bool:
        """Whether an overflow now would be a GradScaler finding its level."""
        return self.loss_scale is not None and self.loss_scale > 1

    def note_nonfinite(self, lines: list[Json | None], *, is_half_gradient: bool) -> None:
        """Only a step's first counts: the rest follow from it."""
        if self._nonfinite is not None:
            return
        if any(line and _SILENCED.search(line["text"]) for line in lines):
            self._nonfinite = "silenced"
        else:
            # A script may scale its loss by hand, and is about to throw these gradients away.
            self._nonfinite = "overflow" if is_half_gradient and self.has_optimizer else "fault"

    def note_overflow_elsewhere(self) -> None:
        self._overflowed_elsewhere = True

    def after_zero_grad(self) -> None:
        """Throwing non-finite gradients away is how a script skips a step by hand."""
        overflowed = self._nonfinite == "overflow" or self._overflowed_elsewhere
        if (overflowed or self._nonfinite == "silenced") and not self.loss_is_scaled:
            self.end_step(skipped=True, discarded_overflow=overflowed)

    def after_backward(self) -> None:
        self._backward_ran = True
        self._backwards_since_overflow += self._nonfinite == "overflow"
        is_fault = (
            self._nonfinite == "fault" or self._backwards_since_overflow > _OVERFLOWS_WAITED_OUT
        )
        if is_fault and not self.loss_is_scaled:
            self._stop("nonfinite")
        if not self.has_optimizer:
            self.end_step()

    def after_optimizer(self, gradients_are_finite: Callable[[], bool]) -> None:
        overflowed = self._nonfinite == "overflow" and not self.loss_is_scaled
        if overflowed and not gradients_are_finite():
            self._stop("nonfinite")
        self.end_step(discarded_overflow=overflowed)

    def end_step(self, *, skipped: bool = False, discarded_overflow: bool = False) -> None:
        # Several optimizers that share one backward make one step.
        if not self._backward_ran:
            return
        self._log.write(
            "step", step=self.current, skipped=skipped, discardedOverflow=discarded_overflow or None
        )
        self.current += 1
        self._backward_ran = self._overflowed_elsewhere = False
        self._backwards_since_overflow = 0
        self._nonfinite = self.loss_scale = None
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
