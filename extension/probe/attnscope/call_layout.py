"""The layout record of a recorded call, from its inputs to its incoming gradient."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from torch import Tensor

from attnscope.following.trails import Step, Trail, placement_of
from attnscope.layouts import LayoutRecord, describe_environment, pattern_of
from attnscope.log import Json
from attnscope.nested import is_nested, items_of
from attnscope.recorder import Recorder
from attnscope.request import Request


class CallLayout(LayoutRecord):
    def __init__(self, recorder: Recorder, site: int, call: int, request: Request) -> None:
        super().__init__(recorder, site, call)
        self._name, self._arrange_out = request.name, request.arrange_out
        self._trials = list(request.trials)
        self.out_strides: Sequence[int] = ()
        self.gradient_pattern: Hashable = None
        trails = recorder.follower.trails
        nested_steps: list[Step] = []
        for source in request.sources:
            trail = trails.of(source.tensor)
            self.add("".join(source.views), trail, next(iter(source.views.values())))
            nested_steps += [step for step in trail if step.items]
        for name, tensor in request.others.items():
            self.add(name, trails.of(tensor))
        self.note(offsets=request.offsets, trials=self._trials)
        # A nested tensor's views fail in backward, wherever in the script they were made.
        recorder.sites.surround(site, (step.line for step in nested_steps if step.line))
        self.is_backward_in_doubt = bool(request.differentiated) and any(
            step.lacks_derivative or step.operation == "nested_view_from_buffer"
            for step in nested_steps
        )
        recorder.write_once("environment", **describe_environment(request.sources[0].tensor.device))

    def on_return(self, out: Tensor) -> None:
        placement = placement_of(out)
        items = items_of(out) if is_nested(out) else None
        self.out_strides = placement.strides
        line = self._recorder.sites.line_of(self.site)
        self.add("out", (Step(self._name, line, placement, items=items),), self._arrange_out)

    def on_arrival(self, trail: Trail) -> None:
        placement = trail[-1].placement
        self.gradient_pattern = pattern_of(placement.shape, placement.strides)
        self.add("gradOut", trail, self._arrange_out)

    def note_trials(self, trials: list[Json] | None) -> None:
        if trials:
            self._trials += trials
            self.note(trials=self._trials)
