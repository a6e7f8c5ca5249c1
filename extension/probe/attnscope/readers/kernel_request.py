"""Turns a kernel's call into a request, with the experiments that are made if it is kept."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache, partial
from typing import Any

from torch import Tensor

from attnscope.layouts import pattern_of
from attnscope.log import Json
from attnscope.readers import kernel_arguments, kernel_slopes
from attnscope.readers.experiments import Experiments
from attnscope.readers.kernel_box import KernelBox
from attnscope.readers.kernel_layout import Layout, find_layout
from attnscope.readers.kernel_offsets import OffsetFinder, Offsets, reach_outside
from attnscope.readers.kernel_trials import BackwardTrials, inputs_trial
from attnscope.readers.kernel_weights import Weights
from attnscope.request import Arrange, Backward, Examine, Examined, Recovered, Request, Source


def with_offsets(request: Request, offsets: dict[str, Offsets]) -> Request:
    request.offsets = {side: each.describe() for side, each in offsets.items()}
    request.novelty = tuple(each.condition for each in offsets.values())
    return request


class KernelReader:
    def __init__(self, experiments: Experiments, offsets: OffsetFinder) -> None:
        self._experiment, self._seconds_for = experiments.run, experiments.seconds_for
        self._offsets = offsets
        self._layouts: dict[tuple[type, int], Layout] = {}
        self._scales: dict[type, float] = {}
        self._misreadings: dict[Hashable, Json | None] = {}

    def knows(self, function: type) -> bool:
        return function in self._scales

    def known_layout(self, function: type, box: KernelBox) -> Layout | None:
        return self._layouts.get((function, box.given("q").dim()))

    def read(
        self, function: type, box: KernelBox, named: dict[str, Any], out: Tensor, seconds: float
    ) -> Request | None:
        layout = self.known_layout(function, box)
        token_axis = None if layout is None else layout.sequence
        if not box.is_intact or reach_outside(self._offsets.find(function, box, named, token_axis)):
            return None
        is_random, real = box.random.has_moved, out.detach()
        misreading = None if is_random else self._misreading(function, box, real)
        if misreading:
            box = box.with_contiguous(box.strided_arguments)
        if layout is None or not layout.suits(box, out):
            layout = self._experiment(0, partial(find_layout, box, out))
            if layout is None:
                return None
            self._layouts[function, box.given("q").dim()] = layout
            seconds = self._seconds_for(box.run)
        offsets = self._offsets.find(function, box, named, layout.sequence)
        weights = Weights(box, layout)
        arrange_out = partial(layout.arrange_out, layout.out_shape(box))

        @cache
        def is_repeatable() -> bool:
            if not box.is_intact or reach_outside(offsets):
                return False
            return bool(misreading or self._experiment(seconds, lambda: box.repeats(real)))

        @cache
        def measure() -> Recovered:
            measured = None
            if is_repeatable() and not is_random:
                measured = self._experiment(seconds * weights.runs, weights.measure)
            if measured and "scale" in measured.facts:
                self._scales[function] = measured.facts["scale"]
            if (
                measured
                and misreading
                and (again := self._experiment(seconds, box.run)) is not None
            ):
                measured.tensors["outIfContiguous"] = arrange_out(again)
            return measured or Recovered({}, {"isOpaque": True})

        def slopes(gradients: dict[str, Tensor]) -> Json | None:
            work = partial(kernel_slopes.measure_slopes, box, layout, gradients)
            return self._experiment(seconds * kernel_slopes.RUNS, work) if is_repeatable() else None

        try_changes = self.examiner(box, layout, offsets)

        def examine(backward: Backward) -> Examined:
            if misreading or not box.is_intact:
                return Examined()
            found = None if backward.has_failed else slopes(backward.gradients)
            is_suspect = backward.has_failed or kernel_slopes.look_wrong(found or {})
            return try_changes(backward._replace(has_failed=is_suspect))._replace(slopes=found)

        if function not in self._scales:
            self._scales[function] = layout.arrange(box.given("q")).size(-1) ** -0.5
            measure()
        node = out.grad_fn
        request = Request(
            "kernel",
            function.__name__,
            _sources(named, box, layout),
            self._scales[function],
            dropout=(kernel_arguments.argument(named, r"drop", float) or 0.0) if is_random else 0.0,
            arrange_out=arrange_out,
            facts={"declared": kernel_arguments.declared(function, box)},
            recover=lambda _: measure(),
            examine=examine,
            saved=[t for t in getattr(node, "__dict__", {}).values() if isinstance(t, Tensor)],
            others={name: named[name] for name in box.roles if name not in box.inputs},
            trials=[misreading] if misreading else [],
        )
        return with_offsets(request, offsets)

    def examiner(self, box: KernelBox, layout: Layout, offsets: dict[str, Offsets]) -> Examine:
        """Backward may have side effects, so it is run again only on a sign of trouble."""

        def examine(backward: Backward) -> Examined:
            if not box.is_intact or reach_outside(offsets):
                return Examined()
            conditions = {name for each in offsets.values() for name in each.condition}
            may_harm = box.allocates_empty or backward.allocates_empty
            starves = "q" in offsets and offsets["q"].starves(backward.gradients)
            is_harmed = "too-long" in conditions or (conditions and (may_harm or starves))
            if not (backward.has_failed or is_harmed):
                return Examined()
            trials = BackwardTrials(box, layout, backward.incoming)
            work = partial(
                trials.run, offsets, backward.out_strides if backward.has_failed else None
            )
            seconds = self._seconds_for(box.run) * kernel_slopes.RUNS
            return Examined(trials=self._experiment(seconds, work))

        return examine

    def _misreading(self, function: type, box: KernelBox, real: Tensor) -> Json | None:
        """Where contiguous inputs give another output, and that one has attention's weights."""

        def find() -> Json | None:
            trial = self._experiment(0, partial(inputs_trial, box, real))
            dense = box.with_contiguous(box.strided_arguments) if trial else box
            layout = self._experiment(0, partial(find_layout, dense, real)) if trial else None
            if layout is None:
                return None
            weights = Weights(dense, layout)
            measured = self._experiment(
                self._seconds_for(dense.run) * weights.runs, weights.measure
            )
            facts = measured.facts if measured else {}
            return trial if "scale" in facts and "isOpaque" not in facts else None

        strided = [(name, box.named[name]) for name in box.strided_arguments]
        key = (function, *((name, pattern_of(t.shape, t.stride())) for name, t in strided))
        if strided and key not in self._misreadings:
            self._misreadings[key] = find()
        return self._misreadings.get(key)


def _sources(named: dict[str, Any], box: KernelBox, layout: Layout) -> list[Source]:
    def view(pick: Arrange) -> Arrange:
        return lambda tensor: layout.arrange(pick(tensor))

    slots = box.slots
    return [
        Source(named[name], {role: view(s.pick) for role, s in slots.items() if s.name == name})
        for name in box.inputs
    ]
