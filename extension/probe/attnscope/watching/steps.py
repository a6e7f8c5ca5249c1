"""Steps under `watch`: which are traced deeply, and when the training has failed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

from torch import Tensor
from torch.optim import Optimizer

from attnscope.keeping import HARMLESS_SCORE, SCORE_RISE
from attnscope.log import EventLog
from attnscope.ranks import own_rank
from attnscope.settings import Settings
from attnscope.steps import OVERFLOWS_WAITED_OUT, Steps, are_finite
from attnscope.watching.history import History
from attnscope.wrapping import is_capturing

FIRST_DEEP_STEPS = 3
# Loss scaling may skip this many at the start, and those have no gradients to compare.
_MOST_FIRST_STEPS = 20
_MOST_LATER_DEEP_STEPS = 30
_MOST_CALLS_IN_DEEP_STEP = 1000


class Watcher(Protocol):
    def note_scaler(self, scaler: Any) -> None: ...
    def settle(self) -> None: ...
    def record_trouble(self, *, is_fatal: bool) -> bool: ...
    def record_spoiled_weights(self, weights: Iterable[Tensor]) -> None: ...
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
        self._has_scaler = self._is_in_closure = False
        # Not so where weights are updated by hand, or by an optimizer that is compiled whole.
        self._sees_optimizer = False
        # When this rank spoiled the weights. It waits a step, for the others to stop with it.
        self._doomed_at = math.inf
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._has_concluded = self.is_retracing = False

    def note_deep_call(self) -> None:
        self._deep_calls += 1
        if self._deep_calls > _MOST_CALLS_IN_DEEP_STEP and not self.is_retracing:
            self._set_depth(False)

    def after_scaling(self, scaler: Any) -> None:
        self._has_scaler = True
        self.watcher.note_scaler(scaler)
        if self.is_deep:
            super().after_scaling(scaler)

    def after_backward(self) -> None:
        if self.is_retracing:
            return
        self._backward_ran = True
        # Otherwise the weights may have changed by the next chance to look.
        if self._is_in_closure or not self._sees_optimizer:
            self.watcher.settle()
        if not self.has_optimizer:
            if self._nonfinite == "fault" and not self._has_scaler:
                self._fail()
            self.end_step()
        elif not self._sees_optimizer and self._is_troubled and not are_finite(self.weights()):
            self._fail()

    def _on_optimizer_gone(self, groups: list[dict[str, Any]]) -> None:
        """A script's weights seldom last until it exits."""
        if not (self._stopped or self._has_concluded or is_capturing()):
            self.watcher.record_spoiled_weights(each for own in groups for each in own["params"])

    def before_optimizer(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        if optimizer not in self._stepped:
            self._stepped.add(optimizer)
            weakref.finalize(optimizer, self._on_optimizer_gone, optimizer.param_groups)
        self._sees_optimizer, self._is_in_closure = True, has_closure
        if has_closure:
            return
        self.watcher.settle()
        if not self._is_troubled:
            return
        if not are_finite(self.weights()):
            self._fail()
        # Every optimizer's, since the first to step ends the step. A scaler has them skip it.
        if not (self._has_scaler or are_finite(each.grad for each in self.weights())):
            if own_rank() is None:
                self._fail()
            self._doom()

    def after_optimizer(self, optimizer: Optimizer) -> None:
        self._is_in_closure = False
        # A fused optimizer is called even for a step that the scaler has it skip.
        self.end_step(skipped=self._nonfinite is not None and self._has_scaler)

    def after_scaled_step(self) -> None:
        if self._backward_ran:
            self.watcher.settle()
            self.end_step(skipped=True)

    def after_zero_grad(self) -> None:
        """With no optimizer step since backward, the script has skipped it or made its own."""
        if self._backward_ran and not (self.is_retracing or self._is_in_closure):
            self.watcher.settle()
            self.end_step(skipped=self._nonfinite is not None)

    def after_abandoned_forward(self) -> None:
        """A script that skips backward for a NaN loss would otherwise never end a step."""
        if not self._backward_ran:
            self._backward_ran = True
            self.end_step(skipped=True)

    def conclude(self) -> None:
        self._has_concluded = True
        self.watcher.settle()
        was_seen = self.watcher.record_trouble(is_fatal=not self.loss_is_scaled)
        if not (was_seen or self._stopped or self._is_doomed):
            self.watcher.record_spoiled_weights(self.weights())
        self.history.write()

    def forget_nonfinite(self) -> None:
        self._nonfinite = None

    @property
    def has_nonfinite(self) -> bool:
        return self._nonfinite is not None

    @property
    def _is_doomed(self) -> bool:
        return self._doomed_at <= self.current

    @property
    def _is_troubled(self) -> bool:
        return self._nonfinite not in (None, "silenced")

    def _record_step(self, skipped: bool, discarded_overflow: bool) -> None:
        self._troubled_in_a_row = (
            self._troubled_in_a_row + 1 if self._is_troubled and skipped else 0
        )
        if self._troubled_in_a_row > OVERFLOWS_WAITED_OUT:
            self._fail()
        if self._is_troubled and not self._is_doomed and not are_finite(self.weights()):
            (self._fail if own_rank() is None else self._doom)()
        elif self.current > self._doomed_at:
            self._fail()
        has_survived = self.has_nonfinite and not self._is_doomed
        if (self.has_nonfinite and self.watcher.record_trouble(is_fatal=False)) or self._is_logged:
            super()._record_step(skipped, has_survived and self._nonfinite == "overflow")
            if has_survived:
                self._log.write("survived", step=self.current)
        self.history.note_step(self.current, skipped=skipped)
        self._is_logged = self._wants_deep_step()
        self._deep_calls, self._has_scaler = 0, False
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

    def _doom(self) -> None:
        self._doomed_at = min(self._doomed_at, self.current)
        self.watcher.record_trouble(is_fatal=True)

    def _fail(self) -> None:
        self.watcher.record_trouble(is_fatal=True)
        self.history.write()
        self._stop("nonfinite")
