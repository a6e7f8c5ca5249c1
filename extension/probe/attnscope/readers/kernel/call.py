"""Turns a kernel's call into an `AttentionCall`, with the experiments to make if it is kept."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, TypeVar

from torch import Tensor

from attnscope.attention_call import (
    AttentionCall,
    Backward,
    BackwardChecked,
    CheckBackward,
    Recovered,
    Source,
    Traits,
    sink_source,
)
from attnscope.base.fields import Json
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.find_axes import (
    find_axis_order,
    fits_axis_order,
    treats_features_alike,
)
from attnscope.experiments.kernel.finite_differences import (
    DIFFERENCE_RUNS,
    compare_with_finite_differences,
    look_wrong,
)
from attnscope.experiments.kernel.kernel import KERNEL_RERUN, Kernel
from attnscope.experiments.kernel.layout_trials import BackwardTrials, inputs_trial
from attnscope.experiments.kernel.offsets import OffsetFinder, Offsets, reach_outside
from attnscope.experiments.kernel.weights import WeightMeasurement
from attnscope.experiments.runner import Runner
from attnscope.readers.kernel.arguments import SINKS, argument_like, describe_declared
from attnscope.tensors.access import Arrange
from attnscope.tensors.strides import pattern_of

_TRAITS = Traits(
    "kernel",
    "the script's own kernel",
    is_custom_kernel=True,
    has_measured_mask=True,
    may_assume_strides=True,
    needs_operations=True,
)
Result = TypeVar("Result")


def with_offsets(call: AttentionCall, offsets: dict[str, Offsets]) -> AttentionCall:
    call.offsets = {side: each.describe() for side, each in offsets.items()}
    call.novelty = tuple(each.condition for each in offsets.values())
    return call


class KernelCalls:
    def __init__(self, runner: Runner, offsets: OffsetFinder) -> None:
        self._runner, self._offsets = runner, offsets
        self._axis_orders: dict[tuple[type, int], AxisOrder] = {}
        self._scales: dict[type, float] = {}
        self._stride_trials: dict[Hashable, Json | None] = {}

    def _experiment(self, seconds: float, work: Callable[[], Result]) -> Result | None:
        return self._runner.run(KERNEL_RERUN, work, seconds=seconds).value

    def _seconds_for(self, work: Callable[[], object]) -> float:
        """Timed again, since the script's own call may have spent its time compiling."""
        began = time.perf_counter()
        self._experiment(0, work)
        return time.perf_counter() - began

    def knows(self, function: type) -> bool:
        return function in self._scales

    def known_axis_order(self, function: type, kernel: Kernel) -> AxisOrder | None:
        return self._axis_orders.get((function, kernel.given("q").dim()))

    def read(
        self, function: type, kernel: Kernel, named: dict[str, Any], out: Tensor, seconds: float
    ) -> AttentionCall | None:
        axes = self.known_axis_order(function, kernel)
        token_axis = None if axes is None else axes.sequence
        if not kernel.is_intact or reach_outside(
            self._offsets.find(function, kernel, named, token_axis)
        ):
            return None
        dropout = argument_like(named, r"drop", float) or 0.0
        # With a seed of its own, it drops weights and draws nothing from PyTorch's generator.
        is_seeded = dropout > 0 and any("seed" in name.lower() for name in named)
        is_random, real = kernel.random.has_moved or is_seeded, out.detach()
        stride_trial = None if is_random else self._stride_trial(function, kernel, real)
        if stride_trial:
            kernel = kernel.with_contiguous(kernel.strided_arguments)
        if axes is None or not fits_axis_order(kernel, axes, out):
            axes = self._experiment(0, partial(find_axis_order, kernel, out))
            if axes is None:
                return None
            is_attention = partial(treats_features_alike, kernel, axes)
            if kernel.has_only_exp and not self._experiment(0, is_attention):
                return None
            self._axis_orders[function, kernel.given("q").dim()] = axes
            seconds = self._seconds_for(kernel.run)
        offsets = self._offsets.find(function, kernel, named, axes.sequence)
        weights = WeightMeasurement(kernel, axes)
        declared = describe_declared(function, kernel)
        arrange_out = partial(axes.arrange_out, kernel.out_shape(axes))

        @cache
        def is_repeatable() -> bool:
            if not kernel.is_intact or reach_outside(offsets):
                return False
            return bool(stride_trial or self._experiment(seconds, lambda: kernel.repeats(real)))

        @cache
        def measure() -> Recovered:
            measured = None
            if is_repeatable() and not is_random:
                measured = self._experiment(seconds * weights.runs, weights.measure)
            if measured and "scale" in measured.facts:
                self._scales[function] = measured.facts["scale"]
            if (
                measured
                and stride_trial
                and (again := self._experiment(seconds, kernel.run)) is not None
            ):
                measured.tensors["outIfContiguous"] = arrange_out(again)
            return measured or Recovered({}, {"isOpaque": True})

        def errors(gradients: dict[str, Tensor]) -> Json | None:
            work = partial(compare_with_finite_differences, kernel, axes, gradients)
            return self._experiment(seconds * DIFFERENCE_RUNS, work) if is_repeatable() else None

        try_changes = self.backward_checker(kernel, axes, offsets)

        def check_backward(backward: Backward) -> BackwardChecked:
            if stride_trial or not kernel.is_intact:
                return BackwardChecked()
            found = None if backward.has_failed else errors(backward.gradients)
            is_suspect = backward.has_failed or look_wrong(found or {})
            return try_changes(backward._replace(has_failed=is_suspect))._replace(errors=found)

        if function not in self._scales:
            self._scales[function] = axes.arrange(kernel.given("q")).size(-1) ** -0.5
            measure()
        node, sources = out.grad_fn, _sources(named, kernel, axes)
        if others := _other_learned(named, sources):
            declared["otherLearned"] = ", ".join(others)
        call = AttentionCall(
            _TRAITS,
            function.__name__,
            sources,
            self._scales[function],
            dropout=dropout if is_random else 0.0,
            arrange_out=arrange_out,
            facts={"declared": declared},
            recover=lambda _: measure(),
            check_backward=check_backward,
            saved=[t for t in getattr(node, "__dict__", {}).values() if isinstance(t, Tensor)],
            others={name: named[name] for name in kernel.roles if name not in kernel.inputs},
            trials=[stride_trial] if stride_trial else [],
        )
        return with_offsets(call, offsets)

    def backward_checker(
        self, kernel: Kernel, axes: AxisOrder, offsets: dict[str, Offsets]
    ) -> CheckBackward:
        """Backward may have side effects, so it is run again only if something looks wrong."""

        def check_backward(backward: Backward) -> BackwardChecked:
            if not kernel.is_intact or reach_outside(offsets):
                return BackwardChecked()
            conditions = {name for each in offsets.values() for name in each.condition}
            may_harm = kernel.allocates_empty or backward.allocates_empty
            misses_gradients = "q" in offsets and offsets["q"].misses_gradients(backward.gradients)
            is_harmed = "too-long" in conditions or (conditions and (may_harm or misses_gradients))
            if not (backward.has_failed or is_harmed):
                return BackwardChecked()
            trials = BackwardTrials(kernel, axes, backward.incoming)
            work = partial(
                trials.run, offsets, backward.out_strides if backward.has_failed else None
            )
            seconds = self._seconds_for(kernel.run) * DIFFERENCE_RUNS
            return BackwardChecked(trials=self._experiment(seconds, work))

        return check_backward

    def _stride_trial(self, function: type, kernel: Kernel, real: Tensor) -> Json | None:
        """The trial, if contiguous inputs give another output and that output is attention's."""

        def find() -> Json | None:
            trial = self._experiment(0, partial(inputs_trial, kernel, real))
            dense = kernel.with_contiguous(kernel.strided_arguments) if trial else kernel
            axes = self._experiment(0, partial(find_axis_order, dense, real)) if trial else None
            if axes is None:
                return None
            weights = WeightMeasurement(dense, axes)
            measured = self._experiment(
                self._seconds_for(dense.run) * weights.runs, weights.measure
            )
            facts = measured.facts if measured else {}
            return trial if "scale" in facts and "isOpaque" not in facts else None

        strided = [(name, kernel.named[name]) for name in kernel.strided_arguments]
        key = (function, *((name, pattern_of(t.shape, t.stride())) for name, t in strided))
        if strided and key not in self._stride_trials:
            self._stride_trials[key] = find()
        return self._stride_trials.get(key)


def _sources(named: dict[str, Any], kernel: Kernel, axes: AxisOrder) -> list[Source]:
    def view(pick: Arrange) -> Arrange:
        return lambda tensor: axes.arrange(pick(tensor))

    slots = kernel.slots
    sources = [
        Source(named[name], {role: view(s.pick) for role, s in slots.items() if s.name == name})
        for name in kernel.inputs
    ]
    sinks = next((value for name, value in named.items() if SINKS.search(name)), None)
    source = sink_source(sinks, axes.arrange(kernel.given("q")).shape[1:-2])
    return sources if source is None else [*sources, source]


def _other_learned(named: dict[str, Any], sources: list[Source]) -> list[str]:
    read = {id(each.tensor) for each in sources}
    tensors = ((name, each) for name, each in named.items() if isinstance(each, Tensor))
    return [name for name, each in tensors if each.requires_grad and id(each) not in read]
