"""Follows backward passes: hands each call its gradients, and traces any NaN among them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from attnscope.call import RecordedCall
from attnscope.graph import CallGraph, Node
from attnscope.log import Json
from attnscope.origins import BackwardTrace, earliest_forward_trace
from attnscope.recorder import Recorder
from attnscope.tensors import is_plain

Result = TypeVar("Result")


class _Collector:
    """Gathers one call's gradients. Only its first backward counts: in a second-order pass, the
    call's nodes also receive gradients that did not come through its output."""

    def __init__(self, call: RecordedCall, roles: list[str]) -> None:
        self.call = call
        self.awaited = set(roles)
        self.gradients: dict[str, Tensor] = {}
        self.started = False


class BackwardPasses:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._trace: BackwardTrace | None = None
        self._open: dict[_Collector, Node] = {}
        self._first_bad_arrival: tuple[int, Node] | None = None

    def expect(self, call: RecordedCall, out: Tensor, graph: CallGraph, roles: list[str]) -> None:
        if len(graph.exits) != len(roles):
            raise RuntimeError(f"{len(graph.exits)} gradients leave a call with inputs {roles}")
        collector = _Collector(call, [f"d{role}" for role in roles])
        graph.nodes[0].register_prehook(partial(self._on_arrival, collector, out.output_nr))
        for role, (node, index) in zip(roles, graph.exits):
            node.register_hook(partial(self._on_exit, collector, f"d{role}", index))

    def _on_arrival(
        self, collector: _Collector, index: int, arriving: tuple[Tensor | None, ...]
    ) -> None:
        gradient = arriving[index]
        if not collector.started and gradient is not None and is_plain(gradient):
            collector.started = True
            collector.gradients["gradOut"] = gradient
            self._open[collector] = torch._C._current_autograd_node()

    def _on_exit(
        self,
        collector: _Collector,
        role: str,
        index: int,
        produced: tuple[Tensor | None, ...],
        _: object,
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
                self._first_bad_arrival = (collector.call.id, node)

    def run(self, outputs: object, backward: Callable[[], Result]) -> Result:
        listed = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        roots = [t for t in listed if isinstance(t, Tensor) and t.grad_fn is not None]
        if self._trace is not None:
            with self._recorder.recording():
                self._trace.watch([root.grad_fn for root in roots])
            return backward()
        trace = self._trace = BackwardTrace()
        forward_origin = failure = None
        with self._recorder.recording():
            forward_origin = self._trace_nonfinite_loss(roots)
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
                self._record_origin(trace, forward_origin)
        self._recorder.steps.after_backward()
        return result

    def _trace_nonfinite_loss(self, roots: list[Tensor]) -> Json | None:
        """Done first: backward frees the saved tensors, and its own first NaN is only a victim."""
        bad = [root for root in roots if is_plain(root) and not root.isfinite().all()]
        return earliest_forward_trace(bad, self._recorder.sites.parameter_name) if bad else None

    def _record_origin(self, trace: BackwardTrace, forward_origin: Json | None) -> None:
        arrival, self._first_bad_arrival = self._first_bad_arrival, None
        trace.finish()
        steps = self._recorder.steps
        write = partial(self._recorder.log.write, "origin", step=steps.current)
        if arrival is not None:
            if origin := forward_origin or trace.birth_behind(arrival[1]):
                write(call=arrival[0], of="gradOut", **origin)
        elif not steps.loss_is_scaled and (origin := trace.birth_behind_weights()):
            write(of="weights", **(forward_origin or origin))
