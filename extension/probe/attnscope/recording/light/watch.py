"""Reads `watch`'s measurements for its steps, and logs or reruns the first call with a NaN."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from attnscope.base.fields import Json
from attnscope.base.printing import say
from attnscope.experiments.model.model_call import ModelCall
from attnscope.experiments.model.traced_rerun import rerun_traced
from attnscope.experiments.runner import Runner
from attnscope.recording import suites
from attnscope.recording.first_nonfinite import FirstNonfinite
from attnscope.recording.light.measurements import Measurements
from attnscope.recording.light.policy import LightRecording
from attnscope.recording.light.steps import WatchedSteps
from attnscope.recording.recorder import Recorder
from attnscope.tracing import node_lines
from attnscope.tracing.mode import OperationMode

# The same value is CLIMBED_SCORE in analysis/read/climbing.ts.
_PRINTED_SCORE = 2.0**12


class Watch:
    def __init__(
        self,
        recorder: Recorder,
        steps: WatchedSteps,
        calls: LightRecording,
        measurements: Measurements,
        first_nonfinite: FirstNonfinite,
        mode: OperationMode,
        runner: Runner,
    ) -> None:
        self._recorder, self._steps, self._calls = recorder, steps, calls
        self._measurements, self._first_nonfinite, self._mode = measurements, first_nonfinite, mode
        self._nonfinite_weight: Json | None = None
        self._printed_score = _PRINTED_SCORE / 2
        self._runner = runner

        calls.on_new_forward = self._on_new_forward

    def note_loss_scale(self, scale: Tensor | None) -> None:
        self._measurements.loss_scale = scale

    def read_arrived(self) -> None:
        with self._recorder.guarded():
            self._measurements.send()
            self._note_nonfinite()

    def wait_for_measurements(self) -> None:
        with self._recorder.guarded():
            self._calls.measure_awaiting()
            self._measurements.wait_for_measurements()
            self._note_nonfinite()

    def _note_nonfinite(self) -> None:
        """Checks the weights when a NaN is first seen, before a step can write it into them."""
        if self._first_nonfinite.record is not None and not self._steps.has_nonfinite:
            self._nonfinite_weight = self._steps.weights.first_nonfinite()
        self._first_nonfinite.tell_steps()

    def _on_new_forward(self) -> None:
        with self._recorder.guarded():
            self._measurements.send()
        record = self._first_nonfinite.record
        awaiting = record.awaiting_backward if record else None
        if awaiting is not None and awaiting() is None:
            with self._recorder.guarded():
                self._note_nonfinite()
            self._steps.after_abandoned_forward()
        elif record is not None and not self._steps.has_optimizer and record.is_inference:
            self.write_first_nonfinite(is_fatal=False)  # an inference script never ends a step

    def write_first_nonfinite(self, *, is_fatal: bool) -> bool:
        """Returns whether anything was logged."""
        record, place = self._first_nonfinite.record, self._first_nonfinite.place
        if record is None:
            return False
        can_rerun = is_fatal and place in ("input", "arrived")
        # A test goes on afterwards, and might see what the rerun has changed.
        can_rerun = can_rerun and not suites.is_running() and self._steps.weights.are_finite()
        if can_rerun and record.model_call and self._rerun(record.model_call, place):
            self._first_nonfinite.drop()
            return True
        with self._recorder.recording():
            call = self._first_nonfinite.write(is_fatal=is_fatal)
            if call is not None and not self._steps.is_deep:
                self._steps.history.sites[record.site].calls -= 1  # the log now counts this call
            if call is not None and place == "input" and self._nonfinite_weight:
                where = {"step": self._steps.current, "call": call, "of": "input", "kind": "leaf"}
                used_by = {"operation": "the model", "custom": False}
                self._recorder.log.write("origin", **where, **used_by, **self._nonfinite_weight)
            return call is not None
        return False

    def _rerun(self, model_call: ModelCall, place: str | None) -> bool:
        """Reruns the model in a deep step, to find the NaN's line. Returns whether it recurred."""
        steps, was_deep, has_found = self._steps, self._steps.is_deep, False

        @contextmanager
        def tracing() -> Iterator[None]:
            nonlocal has_found
            steps.forget_nonfinite()
            steps.is_deep = steps.is_rerunning = True
            self._recorder.policy.forget_failures()
            self._recorder.log.write("retrace")
            node_lines.keep_enabled()
            try:
                yield
            finally:
                self._recorder.write_postponed()
                steps.is_deep, steps.is_rerunning, has_found = was_deep, False, steps.has_nonfinite

        if not (place == "arrived" and steps.loss_is_scaled):
            rerun_traced(self._runner, model_call, tracing(), lambda: steps.has_nonfinite)
        return has_found

    def take_peak(self) -> float:
        (score, site), self._measurements.peak = self._measurements.peak, (0.0, 0)
        self._measurements.loss_scale = None
        if self._recorder.settings.is_standalone and score > 2 * self._printed_score:
            self._printed_score = score
            name = self._recorder.sites.names[site]
            say(f"attention scores in {name} reach {score:.3g} at step {self._steps.current}.")
        return score

    def set_depth(self, is_deep: bool) -> None:
        if is_deep:
            node_lines.keep_enabled()
            return
        node_lines.disable()
        self._recorder.write_postponed()
        self._recorder.latest_with_backward = None
        self._mode.is_wanted &= self._recorder.needs_operations
        self._steps.write_history()
