"""Counts steps, and ends the script when the check is done."""

from __future__ import annotations

import math
import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim import Optimizer

from attnscope.log import EventLog, Json, say
from attnscope.ranks import own_rank
from attnscope.settings import Settings
from attnscope.tensors import unobserved

_SILENCED = re.compile(r"#\s*attnscope:\s*ignore", re.IGNORECASE)
# Halving a scale this often takes it from 2^32 to 1.
OVERFLOWS_WAITED_OUT = 32


class Stopped(SystemExit):
    """The probe has seen what it was asked to."""


def weights_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (
        weight for group in getattr(optimizer, "param_groups", ()) for weight in group["params"]
    )


def are_finite(tensors: Iterable[Tensor | None]) -> bool:
    """Of a sharded tensor, only this rank's part: the others may not be asking."""
    with unobserved():
        parts = (getattr(each, "_local_tensor", each) for each in tensors if each is not None)
        wide = (each.sum(dtype=torch.promote_types(each.dtype, torch.float32)) for each in parts)
        return all(each.isfinite() for each in wide)


class Steps:
    """A step is one optimizer step, taken or skipped; without an optimizer, one backward."""

    def __init__(self, log: EventLog, settings: Settings) -> None:
        self._log, self._settings = log, settings
        self._backward_ran = False
        self._stopped: Stopped | None = None
        self._nonfinite: Literal["fault", "overflow", "silenced"] | None = None
        self._backwards_since_overflow = 0
        self._overflowed_elsewhere = False
        self.current = 0
        self.has_optimizer = False
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.loss_scale: float | None = None
        # Whether calls are traced and logged one by one.
        self.is_deep = True
        # A notebook's kernel must outlive the stop.
        self.may_exit = True

    @property
    def loss_is_scaled(self) -> bool:
        """Whether an overflow now would be a GradScaler finding its level."""
        return self.loss_scale is not None and self.loss_scale > 1

    def note_optimizer(self, optimizer: Optimizer) -> None:
        self.has_optimizer = True
        self._optimizers.add(optimizer)

    def weights(self) -> Iterator[Tensor]:
        return (weight for each in list(self._optimizers) for weight in weights_of(each))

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

    def note_deep_call(self) -> None:
        pass

    def after_scaling(self, scaler: Any) -> None:
        if math.isfinite(scale := scaler.get_scale()):
            self.loss_scale = scale

    def after_zero_grad(self) -> None:
        """Throwing non-finite gradients away is how a script skips a step by hand."""
        overflowed = self._nonfinite == "overflow" or self._overflowed_elsewhere
        if (overflowed or self._nonfinite == "silenced") and not self.loss_is_scaled:
            self.end_step(skipped=True, discarded_overflow=overflowed)
        elif self._backward_ran and self._is_fault:
            self._stop("nonfinite")

    def after_backward(self) -> None:
        self._backward_ran = True
        self._backwards_since_overflow += self._nonfinite == "overflow"
        # A rank that left in the middle of a step would leave the others waiting for it.
        if self._is_fault and (own_rank() is None or not self.has_optimizer):
            self._stop("nonfinite")
        if not self.has_optimizer:
            self.end_step()

    @property
    def _is_fault(self) -> bool:
        has_lasted = self._backwards_since_overflow > OVERFLOWS_WAITED_OUT
        return (self._nonfinite == "fault" or has_lasted) and not self.loss_is_scaled

    def before_optimizer(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        pass

    def after_optimizer(self, optimizer: Optimizer) -> None:
        overflowed = self._nonfinite == "overflow" and not self.loss_is_scaled
        may_have_received = self._nonfinite is None and own_rank() is not None
        must_look = overflowed or (may_have_received and not self.loss_is_scaled)
        is_spoiled = must_look and not are_finite(each.grad for each in weights_of(optimizer))
        if is_spoiled and may_have_received:
            self._log.write("received", step=self.current)
        if is_spoiled or (self._backward_ran and self._is_fault):
            self._stop("nonfinite")
        self.end_step(discarded_overflow=overflowed)

    def after_scaled_step(self) -> None:
        # The step is still open only if the scaler never called the optimizer.
        self.end_step(skipped=True)

    def end_step(self, *, skipped: bool = False, discarded_overflow: bool = False) -> None:
        # Several optimizers that share one backward make one step.
        if not self._backward_ran:
            return
        self._record_step(skipped, discarded_overflow)
        self.current += 1
        self._backward_ran = self._overflowed_elsewhere = False
        self._backwards_since_overflow = 0
        self._nonfinite = self.loss_scale = None
        limit = self._settings.steps
        if limit is not None and self.current >= limit:
            self._stop("steps")

    def _record_step(self, skipped: bool, discarded_overflow: bool) -> None:
        self._log.write(
            "step", step=self.current, skipped=skipped, discardedOverflow=discarded_overflow or None
        )

    def conclude(self) -> None:
        """The script has ended."""

    def _stop(self, reason: str) -> None:
        is_failure, is_standalone = reason == "nonfinite", self._settings.is_standalone
        # A launcher ends the other ranks when one fails. The engine gives them time to record.
        self._stopped = Stopped(int(is_failure and (is_standalone or own_rank() is None)))
        self._log.write("stop", reason=reason)
        if is_failure and is_standalone:
            capture = self._settings.capture
            say(f"stopped for NaN or Inf at step {self.current}. Run: attnscope report {capture}")
        raise self._stopped

    def exit_if_stopped(self) -> None:
        """A bare `except:` around the training step swallows SystemExit."""
        if self._stopped is None:
            return
        if not self.may_exit:
            raise self._stopped
        self.conclude()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(int(self._stopped.code or 0))
