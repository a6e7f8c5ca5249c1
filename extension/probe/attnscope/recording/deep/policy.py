"""Records the calls of a deep step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.experiments.call.on_math import try_on_math
from attnscope.experiments.runner import Runner
from attnscope.experiments.trials import RETRY
from attnscope.recording.deep.backward import BackwardPasses
from attnscope.recording.deep.call import DeepCall
from attnscope.recording.depth import OpenCall
from attnscope.recording.first_nonfinite import FirstNonfinite
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import write_failure, write_finished
from attnscope.tensors.dtensor import local_part
from attnscope.tensors.graph import graph_of
from attnscope.tensors.nested import packed
from attnscope.tensors.statistics import describe_all
from attnscope.tracing import node_lines
from attnscope.tracing.stack import checkpoint_phase, evaluation_mode


class DeepRecording:
    def __init__(self, recorder: Recorder, runner: Runner, first_nonfinite: FirstNonfinite) -> None:
        self._recorder, self._runner, self._first_nonfinite = recorder, runner, first_nonfinite
        self._passes = BackwardPasses(recorder, runner)
        self._checkpointed: weakref.WeakSet[DeepCall] = weakref.WeakSet()

    def begin(self, call: AttentionCall, caller: FrameType) -> OpenCall | None:
        recorder = self._recorder
        with recorder.recording():
            node_lines.keep_enabled()
            phase = checkpoint_phase(caller)
            if phase == "recompute":
                self._restore_checkpointed(call)
                return None
            # In plain autograd, dropout is an operation of its own, and is judged where it runs.
            if call.dropout > 0 and not call.traits.is_plain_autograd:
                call.facts["evaluating"] = evaluation_mode(caller)
            deep = DeepCall(recorder, recorder.sites.identify(caller, call.name, call.line), call)
            recorder.steps.note_deep_call()
            finish = partial(self._finish, deep, call, phase == "forward")
            fail = partial(self._fail, deep, call)
            return OpenCall(deep.site, finish, fail, deep.id, deep.is_kept)
        return None

    def _finish(
        self, deep: DeepCall, call: AttentionCall, is_checkpointed: bool, out: Tensor, first: int
    ) -> None:
        if deep.may_fail_in_backward:
            self._retry(deep, call)
        with self._recorder.recording():
            graph = graph_of(out, first)
            deep.on_return(local_part(out), call.arrange_out(packed(out)), call.backend(graph))
            if graph is not None:
                self._passes.expect(deep, call, out, graph)
                if not call.traits.is_plain_autograd:
                    self._recorder.latest_with_backward = (deep.site, deep.as_sdpa())
        if is_checkpointed:
            # Holding the tensors would use the memory that checkpointing saves.
            deep.release()
            self._checkpointed.add(deep)

    def record_raise(self, site: int, call: AttentionCall, error: Exception) -> None:
        """A call that raises in a light step is recorded deeply."""
        deep = None
        with self._recorder.recording():
            deep = DeepCall(self._recorder, site, call)
        if deep is not None:
            self._fail(deep, call, error)

    def _fail(self, deep: DeepCall, call: AttentionCall, error: Exception) -> None:
        self._retry(deep, call)
        with self._recorder.recording():
            deep.on_raise("forward", error)
            on_math = try_on_math(self._runner, deep.as_sdpa)
            write_failure(self._recorder, deep.site, "forward", error, call=deep.id, onMath=on_math)

    def _retry(self, deep: DeepCall, call: AttentionCall) -> None:
        """Outside `recording`, under which jagged tensors cannot compute."""
        if call.retry is not None and self._recorder.policy.wants_failure(("retry", deep.site)):
            try:
                device = call.sources[0].tensor.device
                deep.note_trials(self._runner.run(RETRY, call.retry, device=device).value)
            except Exception:
                self._recorder.note_own_failure()

    def _restore_checkpointed(self, call: AttentionCall) -> None:
        inputs = {role: each.detach() for role, each in call.arranged_inputs().items()}
        described = describe_all(inputs)
        for deep in [each for each in self._checkpointed if each.inputs == described]:
            deep.restore(inputs, call)
            self._checkpointed.discard(deep)

    def add_finished(self, record: CallRecord) -> None:
        recorder = self._recorder
        with recorder.recording():
            recorder.steps.note_deep_call()
            recorder.heads.measure_weights(record, has_backward=True)
            recorder.heads.measure_gradients(record.site, record.results)
            if place := record.first_nonfinite():
                record.clone_tensors()
                self._first_nonfinite.consider(record, place)
                return
            layout = repr([(each.shape, each.stride()) for each in record.inputs.values()])
            scores, has_mask = record.scores() or {"largest": 0}, "mask" in record.inputs
            reason = recorder.policy.routine_reason(record.site, True, layout, scores, has_mask)
            write_finished(recorder, record, reason)

    def run_backward(self, outputs: object, backward: Callable[[], Any]) -> Any:
        return self._passes.run(outputs, backward)

    def after_backward(self) -> None:
        """Under `watch`, the end of the step decides whether a NaN is logged."""
        if not self._recorder.settings.is_watch and self._first_nonfinite.record is not None:
            with self._recorder.recording():
                self._first_nonfinite.tell_steps()
                self._first_nonfinite.write(is_fatal=False)
