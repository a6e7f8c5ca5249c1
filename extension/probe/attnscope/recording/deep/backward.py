"""Follows backward passes: hands each call its gradients, and traces any NaN among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import GRADIENT_ROLES, AttentionCall
from attnscope.base.fields import Json
from attnscope.experiments.runner import Runner
from attnscope.recording.deep.call import DeepCall
from attnscope.recording.deep.failures import record_backward_failure, record_misreads
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import Arrange, has_values, is_plain, unobserved, version_of
from attnscope.tensors.dtensor import can_arrange, local_part
from attnscope.tensors.graph import CallGraph, Gradients, Node
from attnscope.tensors.nested import has_items, packed
from attnscope.tracing.nonfinite_gradients import BackwardTrace
from attnscope.tracing.nonfinite_saved import nonfinite_in_saved_tensors
from attnscope.tracing.view_history import ViewStep, geometry_of

Result = TypeVar("Result")


class _Collector:
    """Gathers one call's gradients."""

    def __init__(self, call: DeepCall, exits: int, arrange_out: Arrange) -> None:
        self.call = call
        self.exits = exits
        self.arrange_out = arrange_out
        self.awaited = 0
        self.gradients: dict[str, Tensor] = {}
        # A copy of grad_output and its version, in case a kernel works in place.
        self.as_it_arrived: tuple[Tensor, int] | None = None
        self.has_run = False
        self.has_other_gradients = False


class _NonfiniteCall(NamedTuple):
    """The first call of a pass whose gradients are not finite, and the nodes to trace back from."""

    call: DeepCall
    arrival: Node
    has_bad_arrival: bool
    exits: list[Node]


class BackwardPasses:
    def __init__(self, recorder: Recorder, runner: Runner) -> None:
        self._recorder, self._runner = recorder, runner
        self._trace: BackwardTrace | None = None
        self._open: dict[_Collector, list[Node]] = {}
        self._nonfinite_call: _NonfiniteCall | None = None

    def expect(self, call: DeepCall, read: AttentionCall, out: Tensor, graph: CallGraph) -> None:
        edges = read.exits(graph)
        exits = [(source.views, edge) for source, edge in edges if edge is not None]
        if len(exits) < len(edges):
            self._recorder.write_once("unreadable", site=call.site, reason="gradient-edge")
        collector = _Collector(call, len(exits), read.arrange_out)
        graph.nodes[0].register_prehook(partial(self._on_arrival, collector, out.output_nr))
        for views, (node, index) in exits:
            node.register_hook(partial(self._on_exit, collector, views, index))

    def _is_readable(self, collector: _Collector, arrange: Arrange, gradient: Tensor) -> bool:
        if not (is_readable := can_arrange(arrange, gradient)):
            self._recorder.write_once("unreadable", site=collector.call.site, reason="placements")
        return is_readable

    def _on_arrival(self, collector: _Collector, index: int, arriving: Gradients) -> None:
        gradient = arriving[index]
        with unobserved():
            if gradient is None or not self._is_readable(
                collector, collector.arrange_out, gradient
            ):
                return
            gradient = local_part(gradient)
            if not (is_plain(gradient) or has_items(gradient)):
                return
            incoming = packed(gradient)
            # A later pass is recorded only if it has a NaN. Its values cannot be checked: in a
            # second-order pass, the call's nodes also get gradients that bypass its output.
            if collector.has_run and incoming.isfinite().all():
                return
            arranged = collector.arrange_out(incoming)
            collector.gradients = {"gradOut": arranged}
            if collector.call.traits.is_custom_kernel:
                collector.as_it_arrived = (arranged.clone(), version_of(arranged))
            node = torch_api.current_node()
            history = self._trace.view_histories.of(node, index, gradient) if self._trace else None
            with self._recorder.recording():
                given = (ViewStep("given", None, geometry_of(gradient)),)
                collector.call.before_backward(incoming, history or given)
            others = (each for at, each in enumerate(arriving) if at != index and has_values(each))
            collector.has_other_gradients = any(each is not None and each.any() for each in others)
        collector.has_run = True
        collector.awaited = collector.exits
        self._open[collector] = [node]
        self._recorder.log.mark_running(
            collector.call.site, self._recorder.steps.current, b"backward"
        )

    def _on_exit(
        self,
        collector: _Collector,
        views: dict[str, Arrange],
        index: int,
        produced: Gradients,
        _: object,
    ) -> None:
        if collector not in self._open:
            return
        self._open[collector].append(torch_api.current_node())
        # Holding a gradient also stops autograd from accumulating into it in place.
        gradient = produced[index]
        if (
            gradient is None
            and collector.call.traits.is_custom_kernel
            and not collector.has_other_gradients
        ):
            with self._recorder.recording():
                collector.gradients.update(collector.call.zero_gradients(list(views)))
        if gradient is not None and not collector.has_other_gradients:
            with self._recorder.recording():
                gradient = packed(gradient)
                for role, arrange in views.items():
                    if not self._is_readable(collector, arrange, gradient):
                        continue
                    # An input that was expanded on its way in has one gradient for all its copies.
                    if (arranged := arrange(gradient)).numel() <= gradient.numel():
                        collector.gradients[GRADIENT_ROLES[role]] = arranged
        collector.awaited -= 1
        if collector.awaited == 0:
            self._close(collector, None)

    def _close(self, collector: _Collector, error: BaseException | None) -> None:
        arrival, *exits = self._open.pop(collector)
        self._recorder.log.mark_idle(self._recorder.steps.current)
        gradients, collector.gradients = collector.gradients, {}
        arrived, collector.as_it_arrived = collector.as_it_arrived, None
        if arrived and version_of(gradients["gradOut"]) != arrived[1]:
            gradients["gradOut"] = arrived[0]
        with self._recorder.recording():
            has_others = collector.has_other_gradients
            is_first_nonfinite = collector.call.on_backward(gradients, error, has_others=has_others)
            if is_first_nonfinite and self._nonfinite_call is None:
                has_bad_arrival = not gradients["gradOut"].isfinite().all()
                self._nonfinite_call = _NonfiniteCall(
                    collector.call, arrival, has_bad_arrival, exits
                )

    def run(self, outputs: object, backward: Callable[[], Result]) -> Result:
        listed = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        roots = [t for t in listed if isinstance(t, Tensor) and t.grad_fn is not None]
        if self._trace is not None:
            with self._recorder.recording():
                self._trace.watch([root.grad_fn for root in roots])
            return backward()
        self._recorder.write_postponed()
        trace = self._trace = BackwardTrace()
        in_forward: list[tuple[Node, Json]] = []
        failure = None
        with self._recorder.recording():
            # Before backward, which frees the saved tensors. A NaN in forward is the root cause.
            bad = [root for root in roots if is_plain(root) and not root.isfinite().all()]
            origin = self._recorder.tracer.nonfinite_results.first_among(bad)
            traces = nonfinite_in_saved_tensors(bad, self._recorder.sites.parameter_name)
            in_forward += [(node, origin or seen) for node, seen in traces]
            trace.watch([root.grad_fn for root in roots])
        try:
            result = backward()
        except Exception as error:
            failure = error
            raise
        finally:
            self._trace = None
            running = [(None, None), *((each.call.site, each.call.id) for each in self._open)][-1]
            for collector in list(self._open):
                self._close(collector, failure)
            with self._recorder.recording():
                if failure is not None:
                    record_backward_failure(self._recorder, self._runner, failure, trace, *running)
                self._record_origin(trace, in_forward)
                record_misreads(self._recorder, trace.view_histories.misreads)
        return result

    def _record_origin(self, trace: BackwardTrace, in_forward: list[tuple[Node, Json]]) -> None:
        nonfinite, self._nonfinite_call = self._nonfinite_call, None
        trace.finish()
        steps = self._recorder.steps
        arrival = nonfinite if nonfinite and nonfinite.has_bad_arrival else None
        if nonfinite and not arrival and nonfinite.call.traits.is_plain_autograd:
            self._record_origin_in_weights(trace, nonfinite)
        origin = trace.origin_behind(arrival.arrival) if arrival else trace.origin_behind_weights()
        # A NaN in forward is the cause only if its node sent a non-finite gradient.
        origin = next(
            (seen for node, seen in in_forward if node in trace.senders_of_nonfinite), origin
        )
        write = partial(self._recorder.log.write, "origin", step=steps.current)
        found = origin or {}
        is_half = found.get("kind") in ("backward", "incoming") and found["dtype"] == "float16"
        if arrival is not None:
            lines = [arrival.call.line, found.get("location")]
            steps.note_nonfinite("arrived", lines, is_half=is_half)
            if origin:
                write(call=arrival.call.id, of="gradOut", **origin)
        elif origin:
            write(of="weights", lossScale=steps.loss_scale, **origin)
            steps.note_nonfinite_elsewhere(is_half=is_half)

    def _record_origin_in_weights(self, trace: BackwardTrace, nonfinite: _NonfiniteCall) -> None:
        """Looks for the origin in another use of the weights, such as an entropy penalty."""
        last = torch_api.sequence_number(nonfinite.arrival)
        for node in nonfinite.exits:
            origin = trace.origin_behind(node, after=last)
            if origin is not None:
                step = self._recorder.steps.current
                self._recorder.log.write(
                    "origin", step=step, call=nonfinite.call.id, of="attention-weights", **origin
                )
                return
