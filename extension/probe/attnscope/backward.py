"""Follows backward passes: hands each call its gradients, and traces any NaN among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from attnscope.backward_trace import BackwardTrace, Gradients
from attnscope.call import RecordedCall
from attnscope.forward_trace import forward_traces
from attnscope.graph import CallGraph, Node
from attnscope.locations import describe_exception
from attnscope.log import Json
from attnscope.recorder import Recorder
from attnscope.tensors import is_plain, unobserved

Result = TypeVar("Result")


class _Collector:
    """Gathers one call's gradients."""

    def __init__(self, call: RecordedCall, roles: list[str]) -> None:
        self.call = call
        self.roles = roles
        self.awaited: set[str] = set()
        self.gradients: dict[str, Tensor] = {}
        self.has_run = False


class BackwardPasses:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._trace: BackwardTrace | None = None
        self._open: dict[_Collector, Node] = {}
        self._first_bad_arrival: tuple[RecordedCall, Node] | None = None

    def expect(self, call: RecordedCall, out: Tensor, graph: CallGraph, roles: list[str]) -> None:
        if len(graph.exits) != len(roles):
            raise RuntimeError(f"{len(graph.exits)} gradients leave a call with inputs {roles}")
        exits = {f"d{role}": edge for role, edge in zip(roles, graph.exits)}
        if graph.mask_exit is not None:
            exits["dbias"] = graph.mask_exit
        collector = _Collector(call, list(exits))
        graph.nodes[0].register_prehook(partial(self._on_arrival, collector, out.output_nr))
        for role, (node, index) in exits.items():
            node.register_hook(partial(self._on_exit, collector, role, index))

    def _on_arrival(self, collector: _Collector, index: int, arriving: Gradients) -> None:
        gradient = arriving[index]
        with unobserved():
            if gradient is None or not is_plain(gradient):
                return
            # A later pass matters only for its NaN. Its numbers cannot be compared: in a
            # second-order pass, the call's nodes also get gradients that bypass its output.
            if collector.has_run and gradient.isfinite().all():
                return
        collector.has_run = True
        collector.awaited = set(collector.roles)
        collector.gradients = {"gradOut": gradient}
        self._open[collector] = torch._C._current_autograd_node()

    def _on_exit(
        self, collector: _Collector, role: str, index: int, produced: Gradients, _: object
    ) -> None:
        if collector not in self._open:
            return
        # Holding a gradient also stops autograd from accumulating into it in place.
        if (gradient := produced[index]) is not None:
            collector.gradients[role] = gradient
        collector.awaited.discard(role)
        if not collector.awaited:
            self._close(collector, None)

    def _close(self, collector: _Collector, error: BaseException | None) -> None:
        node = self._open.pop(collector)
        gradients, collector.gradients = collector.gradients, {}
        with self._recorder.recording():
            if collector.call.on_backward(gradients, error) and self._first_bad_arrival is None:
                self._first_bad_arrival = (collector.call, node)

    def run(self, outputs: object, backward: Callable[[], Result]) -> Result:
        listed = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        roots = [t for t in listed if isinstance(t, Tensor) and t.grad_fn is not None]
        if self._trace is not None:
            with self._recorder.recording():
                self._trace.watch([root.grad_fn for root in roots])
            return backward()
        trace = self._trace = BackwardTrace()
        in_forward: list[tuple[Node, Json]] = []
        failure = None
        with self._recorder.recording():
            # Done first: backward frees the saved tensors, and its own first NaN is only a victim.
            bad = [root for root in roots if is_plain(root) and not root.isfinite().all()]
            in_forward += forward_traces(bad, self._recorder.sites.parameter_name)
            trace.watch([root.grad_fn for root in roots])
        try:
            result = backward()
        except Exception as error:
            failure = error
            raise
        finally:
            self._trace = None
            for collector in list(self._open):
                self._close(collector, failure)
            with self._recorder.recording():
                if failure is not None:
                    self._recorder.write_once(
                        "backward-failed", exception=describe_exception(failure)
                    )
                self._record_origin(trace, in_forward)
        self._recorder.steps.after_backward()
        return result

    def _record_origin(self, trace: BackwardTrace, in_forward: list[tuple[Node, Json]]) -> None:
        arrival, self._first_bad_arrival = self._first_bad_arrival, None
        trace.finish()
        steps = self._recorder.steps
        origin = trace.birth_behind(arrival[1]) if arrival else trace.birth_behind_weights()
        # A value that sent no bad gradient is not the cause, however alarming it looks.
        origin = next(
            (seen for node, seen in in_forward if node in trace.senders_of_nonfinite), origin
        )
        write = partial(self._recorder.log.write, "origin", step=steps.current)
        found = origin or {}
        is_half = found.get("kind") in ("backward", "incoming") and found["dtype"] == "float16"
        if arrival is not None:
            steps.note_nonfinite([arrival[0].line, found.get("location")], is_half_gradient=is_half)
            if origin:
                write(call=arrival[0].id, of="gradOut", **origin)
        elif origin:
            write(of="weights", lossScale=steps.loss_scale, **origin)
            if is_half:
                steps.note_overflow_elsewhere()
