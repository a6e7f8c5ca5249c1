"""Joins the parts of `watch`, and keeps their failures from the script."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from attnscope import node_lines, suites
from attnscope.following.mode import OperationMode
from attnscope.locations import describe_exception
from attnscope.log import Json, say
from attnscope.model_call import ModelCall
from attnscope.random_state import RandomState
from attnscope.ranks import own_rank
from attnscope.recorder import Recorder
from attnscope.snapshot import write_snapshot
from attnscope.suspects import Suspects
from attnscope.watching.calls import WatchedCalls
from attnscope.watching.readings import Readings
from attnscope.watching.steps import WatchedSteps

# The same value is CLIMBED_SCORE in analysis/climbing.ts.
_SCORE_WORTH_SAYING = 2.0**12


class Watch:
    def __init__(
        self,
        recorder: Recorder,
        steps: WatchedSteps,
        calls: WatchedCalls,
        readings: Readings,
        suspects: Suspects,
        mode: OperationMode,
    ) -> None:
        self._recorder, self._steps, self._calls = recorder, steps, calls
        self._readings, self._suspects, self._mode = readings, suspects, mode
        self._spoiled_before: Json | None = None
        self._said_score = _SCORE_WORTH_SAYING / 2
        steps.watcher = self
        calls.on_new_forward = self._on_new_forward

    def note_loss_scale(self, scale: Tensor | None) -> None:
        self._readings.loss_scale = scale

    def read_arrived(self) -> None:
        with self._recorder.guarded():
            self._readings.send()
            self._note_suspect()

    def settle(self) -> None:
        with self._recorder.guarded():
            self._calls.read_unanswered()
            self._readings.settle()
            self._note_suspect()

    def _note_suspect(self) -> None:
        """Looks at the weights when a NaN is first seen, since it may go on to spoil them."""
        if self._suspects.first is not None and not self._steps.has_nonfinite:
            self._spoiled_before = self._steps.weights.first_nonfinite()
        self._suspects.tell_steps()

    def _on_new_forward(self) -> None:
        with self._recorder.guarded():
            self._readings.send()
        suspect = self._suspects.first
        if suspect is not None and suspect.is_abandoned():
            with self._recorder.guarded():
                self._note_suspect()
            self._steps.after_abandoned_forward()
        elif suspect is not None and not self._steps.has_optimizer and suspect.is_inference:
            self.record_trouble(is_fatal=False)  # no step may ever come

    def run_backward(self, backward: Callable[[], Any]) -> Any:
        try:
            return backward()
        except Exception as error:
            with self._recorder.recording():
                self._note_failure(error)
            raise

    def _note_failure(self, error: Exception) -> None:
        recorder, call = self._recorder, self._calls.in_backward
        if not recorder.policy.wants_raise():
            return
        exception = describe_exception(error)
        recorder.write_once("backward-failed", exception=exception)
        if call is not None and (forward := self._calls.take(call)) is not None:
            recorder.log.land(self._steps.current)
            logged = write_snapshot(recorder, forward.snapshot, "raised")
            where = {"call": logged, "phase": "backward", "exception": exception}
            recorder.log.write("raise", **where)
            recorder.log.write("failure", site=call.site, step=self._steps.current, **where)

    def record_trouble(self, *, is_fatal: bool) -> bool:
        """Returns whether anything was logged."""
        suspect, kind = self._suspects.first, self._suspects.kind
        if suspect is None:
            return False
        can_retrace = is_fatal and kind in ("input", "arrived") and own_rank() is None
        # A test goes on afterwards, and would see the extra gradients.
        can_retrace = can_retrace and not suites.is_running() and self._steps.weights.are_finite()
        if can_retrace and suspect.model_call and self._retrace(suspect.model_call, kind):
            self._suspects.drop()
            return True
        with self._recorder.recording():
            call = self._suspects.write(is_fatal=is_fatal)
            if call is not None and not self._steps.is_deep:
                self._steps.history.sites[suspect.site].calls -= 1  # now that it is in the log
            if call is not None and kind == "input" and self._spoiled_before:
                where = {"step": self._steps.current, "call": call, "of": "input", "kind": "leaf"}
                used_by = {"operation": "the model", "custom": False}
                self._recorder.log.write("origin", **where, **used_by, **self._spoiled_before)
            return call is not None
        return False

    def _retrace(self, model_call: ModelCall, kind: str | None) -> bool:
        """The run is over and the weights are as they were, so the deep probe can find the line."""
        steps, was_deep = self._steps, self._steps.is_deep
        if model_call.model is None or (kind == "arrived" and steps.loss_is_scaled):
            return False
        steps.forget_nonfinite()
        steps.is_deep = steps.is_retracing = True
        self._recorder.policy.forget_failures()
        self._recorder.log.write("retrace")
        node_lines.keep_enabled()
        state = RandomState(torch.device(model_call.device))
        with suppress(Exception), warnings.catch_warnings(), state.rewound(), self._mode.restored():
            warnings.simplefilter("ignore")
            output = model_call.run()
            if output is not None and not steps.has_nonfinite:
                # No loss, where that is outside the model. A ramp is no derivative's blind spot.
                ramp = torch.linspace(1, 2, output.numel(), device=output.device)
                output.backward(ramp.view(output.shape).to(output.dtype))
        self._recorder.catch_up()
        steps.is_deep, steps.is_retracing = was_deep, False
        return steps.has_nonfinite

    def take_peak(self) -> float:
        (score, site), self._readings.peak = self._readings.peak, (0.0, 0)
        self._readings.loss_scale = None
        if self._recorder.settings.is_standalone and score > 2 * self._said_score:
            self._said_score = score
            name = self._recorder.sites.names[site]
            say(f"attention scores in {name} reach {score:.3g} at step {self._steps.current}.")
        return score

    def set_depth(self, is_deep: bool) -> None:
        if is_deep:
            node_lines.keep_enabled()
            return
        node_lines.disable()
        self._recorder.catch_up()
        self._recorder.latest_differentiated = None
        self._mode.is_wanted &= self._recorder.needs_operations
        self._steps.write_history()
