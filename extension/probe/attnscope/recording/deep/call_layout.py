"""The layout record of a recorded call, from its inputs to its incoming gradient."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.base.fields import Json
from attnscope.recording.layouts import LayoutRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.nested import is_nested, items_of
from attnscope.tensors.strides import pattern_of
from attnscope.tracing.view_history import ViewHistory, ViewStep, geometry_of


class CallLayout(LayoutRecord):
    def __init__(self, recorder: Recorder, site: int, call_id: int, call: AttentionCall) -> None:
        super().__init__(recorder, site, call_id)
        self._name, self._arrange_out = call.name, call.arrange_out
        self._trials = list(call.trials)
        self.out_strides: Sequence[int] = ()
        self.gradient_pattern: Hashable = None
        view_histories = recorder.tracer.view_histories
        nested_steps: list[ViewStep] = []
        for source in call.sources:
            history = view_histories.of(source.tensor)
            self.add("".join(source.views), history, next(iter(source.views.values())))
            nested_steps += [step for step in history if step.items]
        for name, tensor in call.others.items():
            self.add(name, view_histories.of(tensor))
        self.note(offsets=call.offsets, trials=self._trials)
        # A nested tensor's views fail in backward, wherever in the script they were made.
        recorder.sites.surround(site, (step.line for step in nested_steps if step.line))
        self.may_fail_in_backward = bool(call.differentiated) and any(
            step.lacks_derivative or step.operation == "nested_view_from_buffer"
            for step in nested_steps
        )

    def on_return(self, out: Tensor) -> None:
        geometry = geometry_of(out)
        items = items_of(out) if is_nested(out) else None
        self.out_strides = geometry.strides
        line = self._recorder.sites.line_of(self.site)
        self.add("out", (ViewStep(self._name, line, geometry, items=items),), self._arrange_out)

    def on_arrival(self, history: ViewHistory) -> None:
        geometry = history[-1].geometry
        self.gradient_pattern = pattern_of(geometry.shape, geometry.strides)
        self.add("gradOut", history, self._arrange_out)

    def note_trials(self, trials: list[Json] | None) -> None:
        if trials:
            self._trials += trials
            self.note(trials=self._trials)
