"""Counts steps, and ends the script when the check is done."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal

from torch import Tensor
from torch.optim import Optimizer

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.printing import say
from attnscope.base.settings import Settings
from attnscope.capture.log import EventLog
from attnscope.recording import suites
from attnscope.recording.stopping import Stopper
from attnscope.tensors.weights import Weights
from attnscope.torch_api.ranks import own_rank

_IGNORED_CODES = re.compile(r"#\s*attnscope:\s*ignore\s*\[([^\]]*)\]", re.IGNORECASE)
# The findings that a NaN or Inf can become, by where a call first has it.
_MADE_IN_THE_CALL = {
    *("logit-range", "masked-row", "half-overflow", "wrong-output", "wrong-gradient"),
    *("inplace-modified", "mask-meaning", "causal-alignment", "axis-order", "softmax-axis"),
    *("stride-mismatch", "nested-offsets"),
}
_CODES = {"input": {"nonfinite-input"}, "arrived": {"nonfinite-grad"}}

_MAX_MICRO_BATCHES = 1024

Severity = Literal["silenced", "overflow", "fault"]
_MILDEST_FIRST: list[Severity | None] = [None, "silenced", "overflow", "fault"]


def _is_silenced(kind: str, lines: list[Json | None]) -> bool:
    comments = (_IGNORED_CODES.search(line["text"]) for line in lines if line)
    codes = {code.strip() for comment in comments if comment for code in comment[1].split(",")}
    return bool(codes & _CODES.get(kind, _MADE_IN_THE_CALL))


class Steps:
    """A step is one optimizer step, taken or skipped; without an optimizer, one backward."""

    def __init__(self, log: EventLog, settings: Settings) -> None:
        self._log, self._settings = log, settings
        self.stopper = Stopper(self.finish_run, is_real_run=settings.has_real_writes)
        self.weights = Weights()
        # Whether calls are traced and logged one by one.
        self.is_deep = True
        self.before_last_step_ends: Callable[[], None] = lambda: None
        self.on_step_end: Callable[[], None] = lambda: None
        self.on_step_start: Callable[[], None] = lambda: None
        self.start_over()

    def start_over(self) -> None:
        """Each test of a suite is a run of its own."""
        self.current = self._skipped_steps = 0
        self._last_taken_step: int | None = None
        self.has_optimizer = self._has_begun = self._has_failed = self._has_finished = False
        self._has_nonfinite_weights = False
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.weights.optimizers.clear()
        self._clear_step()

    def _clear_step(self) -> None:
        self._nonfinite: Severity | None = None
        self.loss_scale: float | None = None
        self._backward_ran = self._overflowed_elsewhere = self._has_grad_scaler = False
        self._pass_has_nonfinite = self._awaits_discard = self._is_nonfinite_elsewhere = False
        self._passes = 0

    @property
    def counts(self) -> Json:
        return present(
            {
                "steps": self.current,
                "skippedSteps": self._skipped_steps,
                "lastTakenStep": self._last_taken_step,
            }
        )

    @property
    def loss_is_scaled(self) -> bool:
        """Whether an overflow now could be the loss scaler's search for its scale."""
        return self.loss_scale is not None and self.loss_scale > 1

    @property
    def _is_fault(self) -> bool:
        return self._nonfinite == "fault" and not self.loss_is_scaled

    @property
    def saw_nonfinite(self) -> bool:
        return self._nonfinite is not None or self._is_nonfinite_elsewhere

    def note_optimizer(self, optimizer: Optimizer) -> None:
        self.has_optimizer = True
        self.weights.optimizers.add(optimizer)

    def note_nonfinite(self, kind: str, lines: list[Json | None], *, is_half: bool) -> None:
        """`kind` is input, output, arrived or born. Only the first of a pass counts."""
        if self._pass_has_nonfinite:
            return
        self._pass_has_nonfinite = True
        severity: Severity = "fault"
        if is_half and kind in ("arrived", "born") and (self.has_optimizer or self.loss_is_scaled):
            severity = "overflow"  # a scaler may be about to throw these gradients away
        elif not self._settings.is_watch and _is_silenced(kind, lines):
            severity = "silenced"
        self._nonfinite = max(self._nonfinite, severity, key=_MILDEST_FIRST.index)

    def note_nonfinite_elsewhere(self, *, is_half: bool) -> None:
        """Notes a NaN or Inf in gradients outside attention."""
        self._is_nonfinite_elsewhere = True
        self._overflowed_elsewhere |= is_half

    def note_deep_call(self) -> None:
        pass

    def after_scaling(self, scaler: Any) -> None:
        self._has_grad_scaler = True
        if math.isfinite(scale := scaler.get_scale()):
            self.loss_scale = scale

    def before_backward(self, loss_scale: Tensor | None) -> None:
        """`loss_scale` is what the graph shows, for a scaler that is not a plain GradScaler."""
        if not self._has_begun:
            self._has_begun = True
            self.weights.note_initial_values()
        if self._has_grad_scaler:
            return
        self.end_step_if_discarded()
        if loss_scale is not None:
            self._note_loss_scale(loss_scale)

    def _note_loss_scale(self, loss_scale: Tensor) -> None:
        scale = float(loss_scale)
        if self.loss_scale is not None and scale < self.loss_scale:
            self._after_scale_fell(is_halved=scale * 2 == self.loss_scale)
        if 1 < scale < math.inf:
            self.loss_scale = scale

    def _after_scale_fell(self, *, is_halved: bool) -> None:
        """A scaler that calls no `zero_grad` shows a skipped step only by a lower scale."""
        if is_halved or self.saw_nonfinite:
            self.end_step(skipped=True)

    def end_step_if_discarded(self) -> None:
        """Ends the step if the script has cleared non-finite gradients itself."""
        # ZeRO clears them after each micro-batch, and its scale shows where the step ends.
        may_accumulate = self.loss_is_scaled and self._passes < _MAX_MICRO_BATCHES
        if self._awaits_discard and not may_accumulate and self.weights.have_finite_gradients():
            self.end_step(skipped=True)

    def before_zero_grad(self) -> None:
        pass

    def after_zero_grad(self) -> None:
        """A script skips a step by hand by zeroing non-finite gradients."""
        if self._backward_ran and self._is_fault:
            self._stop("nonfinite")
        if self.saw_nonfinite and not self._has_grad_scaler:
            self.end_step(skipped=True)

    def after_backward(self) -> None:
        self._backward_ran, self._pass_has_nonfinite = True, False
        self._passes += 1
        # A rank that left in the middle of a step would leave the others waiting for it.
        if self._is_fault and (own_rank() is None or not self.has_optimizer):
            self._stop("nonfinite")
        if not self.has_optimizer:
            self.end_step(skipped=self._nonfinite == "overflow")
        else:
            self._look_for_gradients_to_discard()

    def _look_for_gradients_to_discard(self) -> None:
        if self.saw_nonfinite and not self._has_grad_scaler:
            self._awaits_discard = not self.weights.have_finite_gradients()

    def before_optimizer(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        if optimizer not in self._stepped:
            self._stepped.add(optimizer)
            weakref.finalize(
                optimizer, self._on_optimizer_gone, self._stepped, optimizer.param_groups
            )

    def after_optimizer(self) -> None:
        """An optimizer may be called for a step that it skips, so only the weights can tell."""
        if not self._backward_ran:
            return
        may_have_received = not self.saw_nonfinite and own_rank() is not None
        if self._record_nonfinite_weights():
            if may_have_received:
                self._log.write("received", step=self.current)
            # If it arose outside attention, the next forward pass shows where it goes.
            if may_have_received or self._nonfinite is not None:
                self._stop("nonfinite")
        if self._is_fault:
            self._stop("nonfinite")
        self.end_step(skipped=self._optimizer_skipped())

    def _optimizer_skipped(self) -> bool:
        is_declined = self.saw_nonfinite and not self.weights.have_finite_gradients()
        return is_declined and self.weights.are_finite()

    def after_scaled_step(self) -> None:
        # The step is still open only if the scaler never called the optimizer.
        self.end_step(skipped=True)

    def end_step(self, *, skipped: bool = False) -> None:
        # Several optimizers that share one backward make one step.
        if not self._backward_ran:
            return
        self._record_step(skipped)
        self.on_step_end()
        self._skipped_steps += skipped
        self._last_taken_step = self._last_taken_step if skipped else self.current
        self.current += 1
        self._clear_step()
        self._after_step()
        self.on_step_start()
        limit = self._settings.steps
        if limit is not None and self.current >= limit:
            self.before_last_step_ends()
            self._stop("steps")

    def _record_step(self, skipped: bool) -> None:
        is_unharmed = self.saw_nonfinite and not self._record_nonfinite_weights()
        overflowed = self._nonfinite == "overflow" or self._overflowed_elsewhere
        discarded = (overflowed and is_unharmed) or None
        self._log.write("step", step=self.current, skipped=skipped, discardedOverflow=discarded)
        is_reported = self._settings.is_watch or self._nonfinite == "silenced"
        if is_reported and self._nonfinite and is_unharmed and self._has_applied_gradients():
            self._log.write("survived", step=self.current)

    def _has_applied_gradients(self) -> bool:
        """With no optimizer, the script updates its weights only after the step has ended."""
        weights = self.weights
        return self.has_optimizer or (weights.have_gradients() and weights.have_finite_gradients())

    def _after_step(self) -> None:
        pass

    def _record_nonfinite_weights(self, more: Iterable[Tensor] = ()) -> bool:
        """Returns whether there are any."""
        found = self.weights.first_nonfinite(more)
        if found is not None and not self._has_nonfinite_weights:
            self._has_nonfinite_weights = True
            self._log.write("spoiled", step=self.current, parameter=found.get("parameter"))
        return found is not None

    def _on_optimizer_gone(self, stepped: object, groups: list[dict[str, Any]]) -> None:
        """Checks the weights before they are freed, which is usually before the script exits."""
        if stepped is self._stepped and not (self._has_finished or torch_api.is_capturing()):
            self._check_weights_at_end(each for group in groups for each in group["params"])

    def _check_weights_at_end(self, more_weights: Iterable[Tensor] = ()) -> None:
        # After a CUDA error, which is reported as the script's, nothing can be read.
        with suppress(RuntimeError):
            if self._has_begun and self._log.is_open:
                self._record_nonfinite_weights(more_weights)

    def finish_run(self) -> None:
        """The script, or one of its tests, has ended."""
        if self._has_finished:
            return
        self._has_finished = True
        with suppress(RuntimeError):
            self.end_step_if_discarded()
        self.on_step_end()
        self._check_weights_at_end()

    def _stop(self, reason: str) -> None:
        """A test suite is never stopped, so that it passes and fails as it does alone."""
        is_failure, is_standalone = reason == "nonfinite", self._settings.is_standalone
        self._has_failed |= is_failure
        if self._has_finished or self.stopper.has_stopped or suites.is_running():
            return
        self._record_nonfinite_weights()
        self.on_step_end()
        self._log.write("stop", reason=reason)
        if is_failure and is_standalone:
            capture = self._settings.capture
            say(f"stopped for NaN or Inf at step {self.current}. Run: attnscope report {capture}")
        # A launcher ends the other ranks when one fails. The engine gives them time to record.
        status = int(is_failure and (is_standalone or own_rank() is None))
        self.stopper.stop(status, is_failure=is_failure)
