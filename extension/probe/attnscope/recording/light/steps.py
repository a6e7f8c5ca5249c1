"""Steps under `watch`: which are traced deeply, and when the training has failed."""

from __future__ import annotations

import math
from typing import Any, Protocol

from torch import Tensor
from torch.optim import Optimizer

from attnscope import torch_api
from attnscope.base.settings import Settings
from attnscope.capture.log import EventLog
from attnscope.recording.keeping import HARMLESS_SCORE, SCORE_RISE
from attnscope.recording.light.history import History
from attnscope.recording.steps import Steps
from attnscope.torch_api.ranks import own_rank

FIRST_DEEP_STEPS = 3
# Loss scaling may skip the first steps, which have no gradients to check.
_MAX_FIRST_STEPS = 20
_MAX_LATER_DEEP_STEPS = 30
_MAX_CALLS_IN_DEEP_STEP = 1000
# Halving a scale this often takes it from 2^32 to 1.
_MAX_SKIPPED_IN_A_ROW = 32
# More than loss scaling usually skips. Two, since zero_grad may end a step one forward late.
_TRACED_AFTER_SKIPPING = (5, 6)


class Watcher(Protocol):
    def note_loss_scale(self, scale: Tensor | None) -> None: ...
    def read_arrived(self) -> None: ...
    def wait_for_measurements(self) -> None: ...
    def write_first_nonfinite(self, *, is_fatal: bool) -> bool: ...
    def take_peak(self) -> float: ...
    def set_depth(self, is_deep: bool) -> None: ...


class WatchedSteps(Steps):
    """Only NaN or Inf that reaches the weights ends a run, since a script may skip a bad step."""

    watcher: Watcher

    def __init__(self, log: EventLog, settings: Settings, history: History) -> None:
        self.history = history
        super().__init__(log, settings)

    def start_over(self) -> None:
        super().start_over()
        self._deep_calls = self._later_deep_steps = self._skipped_in_a_row = 0
        self._traced_score = HARMLESS_SCORE / SCORE_RISE
        self._is_logged = True
        self._is_in_closure = self.is_rerunning = False
        # It stays false if weights are updated by hand, or by an optimizer that is compiled whole.
        self._sees_optimizer = False
        # The step at which this rank applied NaN or Inf. All ranks stop one step later.
        self._failed_at = math.inf
        self._set_depth(True)

    def note_deep_call(self) -> None:
        self._deep_calls += 1
        if self._deep_calls > _MAX_CALLS_IN_DEEP_STEP and not self.is_rerunning:
            self._set_depth(False)

    def after_scaling(self, scaler: Any) -> None:
        self._has_grad_scaler = True
        self.watcher.note_loss_scale(torch_api.scale_of_scaler(scaler))
        if self.is_deep or not torch_api.LOSS_SCALE.is_on:
            super().after_scaling(scaler)

    def before_backward(self, loss_scale: Tensor | None) -> None:
        if not self.is_rerunning:
            super().before_backward(loss_scale)

    def end_step_if_discarded(self) -> None:
        if not self.is_rerunning:
            super().end_step_if_discarded()

    def _after_scale_fell(self, *, is_halved: bool) -> None:
        self.watcher.read_arrived()  # to know whether the passes so far overflowed
        super()._after_scale_fell(is_halved=is_halved)

    def _note_loss_scale(self, loss_scale: Tensor) -> None:
        if self.is_deep or loss_scale.is_cpu:
            super()._note_loss_scale(loss_scale)
        else:  # reading it now would wait for the device
            self.watcher.note_loss_scale(loss_scale)

    def after_backward(self) -> None:
        if self.is_rerunning:
            return
        self._backward_ran, self._pass_has_nonfinite = True, False
        self._passes += 1
        # In these cases no hook runs before the weights are updated.
        if self._is_in_closure or not self._sees_optimizer:
            self.watcher.wait_for_measurements()
        if not self.has_optimizer:
            if self._is_fault and not self._has_grad_scaler:
                self._fail()
            self.end_step(skipped=self._nonfinite == "overflow")
        elif not self._sees_optimizer and self.saw_nonfinite and not self.weights.are_finite():
            self._fail()
        else:
            self._look_for_gradients_to_discard()

    def before_optimizer(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        super().before_optimizer(optimizer, has_closure=has_closure)
        self._sees_optimizer, self._is_in_closure = True, has_closure
        if has_closure:
            return
        self.watcher.wait_for_measurements()
        if self._nonfinite is None:
            return
        if not self.weights.are_finite():
            self._fail()
        # With a scaler the optimizer may still skip the step. A fused one reads `found_inf`.
        is_told = getattr(optimizer, "found_inf", None) is not None
        may_skip = self._has_grad_scaler or self.loss_is_scaled or is_told
        if not (may_skip or self.weights.have_finite_gradients()):
            self._fail_with_the_other_ranks()

    def after_optimizer(self) -> None:
        self._is_in_closure = False
        self.end_step(skipped=self._optimizer_skipped())

    def after_scaled_step(self) -> None:
        if self._backward_ran:
            self.watcher.wait_for_measurements()
            self.end_step(skipped=True)

    def before_zero_grad(self) -> None:
        """Checks all gradients of a step that was not taken: light steps see only attention's."""
        may_be_skipped = self._backward_ran and self._sees_optimizer and not self._is_in_closure
        if may_be_skipped and not (self.is_deep or self.weights.have_finite_gradients()):
            self._is_nonfinite_elsewhere = True

    def after_zero_grad(self) -> None:
        """With no optimizer step since backward, the script has skipped it or made its own."""
        if self._backward_ran and not (self.is_rerunning or self._is_in_closure):
            self.watcher.wait_for_measurements()
            self.end_step(skipped=self.saw_nonfinite)

    def after_abandoned_forward(self) -> None:
        """A script that skips backward for a NaN loss would otherwise never end a step."""
        if not self._backward_ran:
            self._backward_ran = True
            self.end_step(skipped=True)

    def finish_run(self) -> None:
        self.watcher.wait_for_measurements()
        super().finish_run()
        self.watcher.write_first_nonfinite(is_fatal=not self.loss_is_scaled)
        self.write_history()

    def write_history(self) -> None:
        self.history.write(self.counts)

    def forget_nonfinite(self) -> None:
        self._nonfinite, self._pass_has_nonfinite = None, False

    @property
    def has_nonfinite(self) -> bool:
        return self._nonfinite is not None

    def _record_step(self, skipped: bool) -> None:
        is_skipped_for_nan = self.saw_nonfinite and skipped
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if is_skipped_for_nan else 0
        if self._skipped_in_a_row > _MAX_SKIPPED_IN_A_ROW or self.current > self._failed_at:
            self._fail()
        elif self.has_nonfinite and self._record_nonfinite_weights():
            self._fail_with_the_other_ranks()
        if (
            self.has_nonfinite and self.watcher.write_first_nonfinite(is_fatal=False)
        ) or self._is_logged:
            super()._record_step(skipped)

    def _after_step(self) -> None:
        self.history.note_step(self.counts)
        self._is_logged, self._deep_calls = self._wants_deep_step(), 0
        self._set_depth(self._is_logged)

    def _wants_deep_step(self) -> bool:
        """The first few, and the one after scores double or several steps are skipped."""
        peak = self.watcher.take_peak()
        if self.current - self._skipped_steps < FIRST_DEEP_STEPS:
            return self.current < _MAX_FIRST_STEPS
        if SCORE_RISE * self._traced_score < peak < math.inf:
            self._traced_score = peak
        elif self._skipped_in_a_row not in _TRACED_AFTER_SKIPPING:
            return False
        self._later_deep_steps += 1
        return self._later_deep_steps <= _MAX_LATER_DEEP_STEPS

    def _set_depth(self, is_deep: bool) -> None:
        if is_deep != self.is_deep:
            self.is_deep = is_deep
            self.watcher.set_depth(is_deep)

    def _fail_with_the_other_ranks(self) -> None:
        if own_rank() is None:
            self._fail()
        elif self._failed_at > self.current:
            self._failed_at = self.current
            self.watcher.write_first_nonfinite(is_fatal=True)

    def _fail(self) -> None:
        if not self._has_failed:
            self.watcher.write_first_nonfinite(is_fatal=True)
            self.write_history()
            self._stop("nonfinite")
