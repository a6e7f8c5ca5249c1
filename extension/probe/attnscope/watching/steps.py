"""Steps under `watch`: which are traced deeply, and when the training has failed."""

from __future__ import annotations

import math
from typing import Any, Protocol

from torch.optim import Optimizer

from attnscope.keeping import HARMLESS_SCORE, SCORE_RISE
from attnscope.log import EventLog
from attnscope.ranks import own_rank
from attnscope.settings import Settings
from attnscope.steps import OVERFLOWS_WAITED_OUT, Steps, are_finite, weights_of
from attnscope.watching.history import History

FIRST_DEEP_STEPS = 3
# Loss scaling may skip this many at the start, and those have no gradients to compare.
_MOST_FIRST_STEPS = 20
_MOST_LATER_DEEP_STEPS = 30
_MOST_CALLS_IN_DEEP_STEP = 1000


class Watcher(Protocol):
    def note_scaler(self, scaler: Any) -> None: ...
    def settle(self) -> None: ...
    def record_trouble(self, *, is_fatal: bool) -> bool: ...
    def take_peak(self) -> float: ...
    def set_depth(self, is_deep: bool) -> None: ...


class WatchedSteps(Steps):
    """A script that skips a bad step has dealt with it, so only harm to the weights ends a run."""

    watcher: Watcher

    def __init__(self, log: EventLog, settings: Settings, history: History) -> None:
        super().__init__(log, settings)
        self.history = history
        self._deep_calls = self._later_deep_steps = self._troubled_in_a_row = 0
        self._traced_score = HARMLESS_SCORE / SCORE_RISE
        self._is_logged = True
        self._has_spoiled_weights = False
        self.is_retracing = False

    def note_deep_call(self) -> None:
        self._deep_calls += 1
        if self._deep_calls > _MOST_CALLS_IN_DEEP_STEP and not self.is_retracing:
            self._set_depth(False)

    def after_scaling(self, scaler: Any) -> None:
        self.watcher.note_scaler(scaler)
        if self.is_deep:
            super().after_scaling(scaler)

    def after_backward(self) -> None:
        if self.is_retracing:
            return
        self._backward_ran = True
        if not self.has_optimizer:
            self.watcher.settle()
            if self._nonfinite == "fault" and not self.loss_is_scaled:
                self._fail()
            self.end_step()

    def before_optimizer(self, optimizer: Optimizer) -> None:
        self.watcher.settle()
        if self._nonfinite in (None, "silenced") or self.loss_is_scaled:
            return
        weights = list(weights_of(optimizer))
        if not are_finite(weights):
            self._fail()
        if not are_finite(each.grad for each in weights):
            if own_rank() is None:
                self._fail()
            # The other ranks have not noticed yet. All do at the next step, and stop together.
            self._has_spoiled_weights = True
            self.watcher.record_trouble(is_fatal=True)

    def after_optimizer(self, optimizer: Optimizer) -> None:
        # A fused optimizer is called even for a step that the scaler has it skip.
        self.end_step(skipped=self._nonfinite is not None and self.loss_is_scaled)

    def after_scaled_step(self) -> None:
        if self._backward_ran:
            self.watcher.settle()
            self.end_step(skipped=True)

    def after_zero_grad(self) -> None:
        if self._backward_ran and not self.is_retracing:
            self.watcher.settle()
            if self._nonfinite is not None and not self.loss_is_scaled:
                self.end_step(skipped=True)

    def after_abandoned_forward(self) -> None:
        """A script that skips backward for a NaN loss would otherwise never end a step."""
        if not self._backward_ran:
            self._backward_ran = True
            self.end_step(skipped=True)

    def conclude(self) -> None:
        self.watcher.settle()
        self.watcher.record_trouble(is_fatal=not self.loss_is_scaled)
        self.history.write()

    def forget_nonfinite(self) -> None:
        self._nonfinite = None

    @property
    def has_nonfinite(self) -> bool:
        return self._nonfinite is not None

    def _record_step(self, skipped: bool, discarded_overflow: bool) -> None:
        is_troubled = self._nonfinite is not None
        is_fault = is_troubled and self._nonfinite != "silenced"
        self._troubled_in_a_row = self._troubled_in_a_row + 1 if is_fault and skipped else 0
        if self._troubled_in_a_row > OVERFLOWS_WAITED_OUT:
            self._fail()
        was_overflow = self._nonfinite == "overflow" and not self._has_spoiled_weights
        if (is_troubled and self.watcher.record_trouble(is_fatal=False)) or self._is_logged:
            super()._record_step(skipped, was_overflow)
            if is_troubled and not self._has_spoiled_weights:
                self._log.write("survived", step=self.current)
        self.history.note_step(self.current, skipped=skipped)
        self._is_logged = self._wants_deep_step()
        self._deep_calls = 0
        self._set_depth(self._is_logged)

    def _wants_deep_step(self) -> bool:
        """The first few, and the one after scores have doubled, where gradients may go wrong."""
        history, peak = self.history, self.watcher.take_peak()
        if history.steps - history.skipped_steps < FIRST_DEEP_STEPS:
            return history.steps < _MOST_FIRST_STEPS
        if not SCORE_RISE * self._traced_score < peak < math.inf:
            return False
        self._traced_score = peak
        self._later_deep_steps += 1
        return self._later_deep_steps <= _MOST_LATER_DEEP_STEPS

    def _set_depth(self, is_deep: bool) -> None:
        if is_deep != self.is_deep:
            self.is_deep = is_deep
            self.watcher.set_depth(is_deep)

    def _fail(self) -> None:
        self.watcher.record_trouble(is_fatal=True)
        self.history.write()
        self._stop("nonfinite")
