"""Records the calls of a light step. It runs for every call, so it must stay cheap."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall
from attnscope.base.locations import Line, describe_exception
from attnscope.capture.log import IDLE_FLIGHT, flight_in
from attnscope.experiments.model.model_call import ModelCall
from attnscope.recording.depth import OpenCall
from attnscope.recording.light.call import FUSED_EXITS, Forward, LightCall, exits_by_node
from attnscope.recording.light.history import History
from attnscope.recording.light.measurements import Measurements
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import write_failure, write_finished
from attnscope.tensors.access import (
    as_it_is,
    bytes_behind,
    has_memory,
    is_plain,
    is_view_of_weight,
    unobserved,
)
from attnscope.tensors.graph import CallGraph, fused_backend_of
from attnscope.tensors.nested import packed
from attnscope.torch_api import internals
from attnscope.tracing.stack import checkpoint_phase, module_of

_MAX_ROUTES = 10_000
_NO_GUARD = nullcontext()


class LightRecording:
    def __init__(
        self,
        recorder: Recorder,
        history: History,
        measurements: Measurements,
        record_raise: Callable[[int, AttentionCall, Exception], None],
    ) -> None:
        self._recorder, self._history, self._measurements = recorder, history, measurements
        self._record_raise = record_raise
        self._routes: dict[Hashable, int] = {}
        # By site, the latest call that no backward has reached: a script may skip a NaN loss.
        self.awaiting: dict[int, LightCall] = {}
        # By site, the type of the one node that each of its calls has made, or None if they differ.
        self.fused_nodes: dict[int, type | None] = {}
        self._nodes_in_pass: dict[int, type | None] = {}
        self._recomputed: defaultdict[int, list[Forward]] = defaultdict(list)
        self._sites_called: set[int] = set()
        self.in_backward: LightCall | None = None
        self._model_call: ModelCall | None = None
        self.on_new_forward: Callable[[], None] = lambda: None

    def site_of(self, caller: FrameType, name: str, line: Line | None = None) -> int:
        """Cached by the few frames between the call and its module."""
        route: list[object] = [line]
        frame: FrameType | None = caller
        while frame is not None:
            if (module := module_of(frame)) is not None:
                route += (frame.f_lasti, id(module))
                break
            route += (frame.f_lasti, id(frame.f_code))
            frame = frame.f_back
        key = tuple(route)
        if (site := self._routes.get(key)) is None:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
            site = self._routes[key] = self._recorder.sites.identify(caller, name, line)
        return site

    def begin(self, call: AttentionCall, caller: FrameType) -> OpenCall | None:
        try:
            site = self.site_of(caller, call.name, call.line)
            given = call.unarranged_inputs()
            forward = self.forward_of(site, call, given)
            light = LightCall(forward, call.arrange_out)
            self._note_call(light, forward, caller)
        except Exception:
            self._recorder.note_own_failure()
            return None
        # A learned mask's gradient is found by walking the graph.
        is_learned = given is not None and "mask" in given and given["mask"].requires_grad
        may_be_fused = given is not None and call.traits.uses_sdpa_backends and not is_learned
        finish = partial(self._finish, light, call, may_be_fused)
        return OpenCall(site, finish, partial(self._fail, light, call))

    def forward_of(
        self, site: int, call: AttentionCall, inputs: dict[str, Tensor] | None
    ) -> Forward:
        record = CallRecord(site, call, next(self._recorder.call_order))
        if inputs is None:
            with unobserved():
                inputs = record.inputs
        q, k = inputs["q"], inputs["k"]
        record.weights = [s.tensor.detach() for s in call.sources if is_view_of_weight(s.tensor)]
        record.other_bytes = bytes_behind(inputs.get("mask"))
        if call.traits.is_plain_autograd:  # which holds its attention weights
            record.other_bytes += q.nbytes // q.size(-1) * k.size(-2)
        return Forward(record, q, k)

    def _note_call(self, light: LightCall, forward: Forward, caller: FrameType) -> None:
        site, phase = light.site, checkpoint_phase(caller)
        if phase == "recompute":
            # Before it runs, since a recompute is stopped once it has saved its last tensor.
            self._recomputed[site].append(forward)
            light.is_recompute = True
            return
        light.is_checkpointed = phase == "forward"
        self._history.sites[site].note_call(forward.q, forward.k)
        self.note_forward(light, forward.q, caller)

    def note_forward(self, light: LightCall, q: Tensor, caller: FrameType) -> None:
        site = light.site
        if site in self.awaiting:
            self.measure_awaiting()
        is_new_pass = site in self._sites_called or not self._sites_called
        # A reentrant checkpoint calls again during backward, from one block and not the model.
        if is_new_pass and not (self._model_call is not None and torch_api.is_in_backward()):
            self._model_call = ModelCall.around(caller, q, self._model_call)
            if self._sites_called:
                self._sites_called.clear()
                self.on_new_forward()
        self._sites_called.add(site)
        light.model_call = self._model_call

    def _fail(self, light: LightCall, call: AttentionCall, error: Exception) -> None:
        if not light.is_recompute:  # which a checkpoint ends with an exception
            self.note_raise(light.site, call, error)

    def note_raise(self, site: int, call: AttentionCall, error: Exception) -> None:
        if self._recorder.policy.wants_raise():  # a script may catch any number
            self._history.sites[site].calls -= 1  # the log now counts this call
            self._record_raise(site, call, error)

    def _finish(
        self, light: LightCall, call: AttentionCall, may_be_fused: bool, out: Tensor, first: int
    ) -> None:
        node = out.grad_fn if torch_api.GRADIENTS.is_on else None
        if call.arrange_out is as_it_is:
            arranged = out.detach()
        else:
            with unobserved():
                arranged = call.arrange_out(packed(out))
        if light.forward is not None:
            light.forward.record.results["out"] = arranged
            if self._recorder.heads.is_due and not light.is_recompute:
                with unobserved():
                    record = light.forward.record
                    self._recorder.heads.measure_weights(record, has_backward=node is not None)
        if node is None:
            light.backend = call.backend(None)
            self._finish_without_graph(light, arranged)
            return
        # A fused kernel is a single node, so its graph need not be walked.
        is_fused = may_be_fused and type(node).__name__.startswith(internals.SDPA_NODE)
        # A view of a weight may have lost its memory by the time that it is measured.
        is_simple = is_fused and light.forward is not None and not light.forward.record.weights
        is_simple = is_simple and self._nodes_in_pass.get(light.site, True) is not None
        self._nodes_in_pass[light.site] = type(node) if is_simple else None
        if is_fused:
            light.backend, exits = fused_backend_of(node), {node: FUSED_EXITS}
        else:
            graph = CallGraph(node, first)
            light.backend, exits = call.backend(graph), exits_by_node(call, graph)
        if light.is_recompute or not exits:
            return
        light.hook(node, out.output_nr, exits, self._on_arrival, self.on_gradients)
        if light.is_checkpointed:
            # Holding the tensors would use the memory that checkpointing saves.
            light.forward = None
        else:
            self.awaiting[light.site] = light

    def _finish_without_graph(self, light: LightCall, out: Tensor) -> None:
        """As in validation, a frozen layer, or a reentrant checkpoint's first pass."""
        if light.is_recompute and self._recomputed[light.site]:
            self._recomputed[light.site].pop()
        elif light.forward is not None:
            record, q, k = light.forward
            record.backend, record.model_call = light.backend, light.model_call
            record.is_inference = True
            record.note_versions({"q": q, "k": k, "out": out})
            self._measurements.add(record, q, k)

    def add_finished(self, record: CallRecord) -> None:
        with self._recorder.guarded():
            q, k = record.inputs["q"], record.inputs["k"]
            self._history.sites[record.site].note_call(q, k)
            if self._recorder.heads.is_due:
                self._recorder.heads.measure_weights(record, has_backward=True)
            self._measurements.add(record, q, k, is_reused=True)

    def run_backward(self, outputs: object, backward: Callable[[], Any]) -> Any:
        try:
            return backward()
        except Exception as error:
            if self._recorder.policy.wants_raise():
                with self._recorder.recording():
                    self._record_backward_failure(error)
            raise

    def _record_backward_failure(self, error: Exception) -> None:
        recorder, light = self._recorder, self.in_backward
        recorder.write_once("backward-failed", exception=describe_exception(error))
        if light is not None and (forward := self.take(light)) is not None:
            recorder.log.mark_idle(recorder.steps.current)
            writer = write_finished(recorder, forward.record, "raised")
            writer.write_raise("backward", error)
            write_failure(recorder, light.site, "backward", error, call=writer.id)

    def _on_arrival(self, light: LightCall) -> None:
        self.in_backward = light
        self._recorder.log.overwrite_flight(flight_in(light.site, b"backward"))

    def on_gradients(self, light: LightCall) -> None:
        recorder = self._recorder
        self.in_backward = None
        recorder.log.overwrite_flight(IDLE_FLIGHT)
        try:
            # With no mode and no grad, making views is invisible to the script anyway.
            is_seen = torch.is_grad_enabled() or torch_api.is_any_mode_enabled()
            with unobserved() if is_seen else _NO_GUARD:
                if (forward := self.take(light)) is not None:
                    self._measurements.add(*forward)
        except Exception:
            recorder.note_own_failure()

    def take(self, light: LightCall) -> Forward | None:
        """Takes the call's record, with the gradients that have arrived."""
        forward, light.forward = light.forward, None
        gradients = light.take_gradients()
        if self.awaiting.get(light.site) is light:
            del self.awaiting[light.site]
        # A checkpoint's calls are recomputed in order, and differentiated in reverse.
        if light.is_checkpointed and self._recomputed[light.site]:
            forward = self._recomputed[light.site].pop()
        # A vectorised Jacobian's gradients have no numbers to read.
        if forward is None or not all(map(is_plain, gradients.values())):
            return None
        record = forward.record
        record.order, record.backend = light.order, light.backend
        record.results.update(gradients)
        record.model_call, light.model_call = light.model_call, None
        return forward

    def after_backward(self) -> None:
        if self._nodes_in_pass:
            self.fused_nodes.update(self._nodes_in_pass)
            self._nodes_in_pass = {}
        self._recomputed.clear()
        self._sites_called.clear()
        self._model_call = self.in_backward = None

    def measure_awaiting(self) -> None:
        """Measures the forward pass of calls whose backward has not come, and may never."""
        if not self.awaiting:
            return
        awaiting, self.awaiting = self.awaiting, {}
        with unobserved():
            for light in awaiting.values():
                if light.forward is not None and all(map(has_memory, light.forward.record.weights)):
                    # A copy, since the backward may still come, as where layers share a module.
                    record, q, k = light.forward.record.copy(), light.forward.q, light.forward.k
                    record.backend, record.model_call = light.backend, light.model_call
                    record.awaiting_backward = weakref.ref(light)
                    self._measurements.add(record, q.detach(), k.detach())
