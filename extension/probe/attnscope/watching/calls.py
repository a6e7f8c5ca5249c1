"""Follows attention calls through a light step. Every microsecond here is paid by the training."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext
from functools import partial
from types import FrameType

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.form import Form, form_of
from attnscope.graph import CallGraph, Node, fused_backend_of
from attnscope.locations import Line
from attnscope.model_call import ModelCall
from attnscope.recorder import Recorder
from attnscope.request import GRADIENT_ROLES, Request, Source
from attnscope.snapshot import Snapshot
from attnscope.stack import checkpoint_phase, module_of
from attnscope.tensors import bytes_behind, has_memory, is_plain, is_view_of_weight, unobserved
from attnscope.watching.history import History
from attnscope.watching.readings import Readings
from attnscope.watching.watched_call import FUSED_EXITS, Exits, Forward, WatchedCall

_MOST_ROUTES = 10_000


class WatchedCalls:
    def __init__(self, recorder: Recorder, history: History, readings: Readings) -> None:
        self._recorder, self._history, self._readings = recorder, history, readings
        self._routes: dict[Hashable, int] = {}
        self.order = itertools.count()
        # By site, the latest call that no backward has reached: a script may give up on a NaN loss.
        self._unanswered: dict[int, WatchedCall] = {}
        self._recomputed: defaultdict[int, list[Forward]] = defaultdict(list)
        self._sites_called: set[int] = set()
        self.in_backward: WatchedCall | None = None
        self.model_call: ModelCall | None = None
        self.on_new_forward: Callable[[], None] = lambda: None

    def site_of(self, caller: FrameType, name: str, line: Line | None = None) -> int:
        """Remembered by the way from the call to its module, which is a few frames."""
        route: list[object] = [line]
        frame: FrameType | None = caller
        while frame is not None:
            route.append(frame.f_lasti)
            if (module := module_of(frame)) is not None:
                route.append(id(module))
                break
            route.append(id(frame.f_code))
            frame = frame.f_back
        key = tuple(route)
        if (site := self._routes.get(key)) is None:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            site = self._routes[key] = self._recorder.sites.identify(caller, name, line)
        return site

    def begin(
        self,
        site: int,
        read: Callable[[], Form],
        q: Tensor,
        k: Tensor,
        other_bytes: int,
        caller: FrameType,
        given: Iterable[Tensor | None],
    ) -> WatchedCall:
        snapshot = Snapshot(site, next(self.order), read)
        snapshot.other_bytes = other_bytes
        snapshot.weights = [t.detach() for t in given if t is not None and is_view_of_weight(t)]
        call = WatchedCall(Forward(snapshot, q, k))
        phase = checkpoint_phase(caller)
        if phase == "recompute" and call.forward is not None:
            # Before it runs: a recompute is cut short once it has saved its last tensor.
            self._recomputed[site].append(call.forward)
            call.is_recompute = True
            return call
        call.is_checkpointed = phase == "forward"
        self._history.sites[site].note_call(q, k)
        # Their backward may still come, as where layers share a module.
        if site in self._unanswered:
            self.read_unanswered()
        # A reentrant checkpoint calls again during backward, from one block and not the model.
        is_again = self.model_call is not None and torch_api.is_in_backward()
        if not is_again and (site in self._sites_called or not self._sites_called):
            self.model_call = ModelCall.around(caller, q, self.model_call)
            if self._sites_called:
                self._sites_called.clear()
                self.on_new_forward()
        self._sites_called.add(site)
        call.model_call = self.model_call
        return call

    def begin_request(self, request: Request, caller: FrameType) -> WatchedCall:
        form = form_of(request)
        q, k, mask = form.inputs["q"], form.inputs["k"], form.inputs.get("mask")
        # Hand-written attention holds on to its weights.
        weights = q.nbytes // q.size(-1) * k.size(-2) if request.kind == "written" else 0
        site = self.site_of(caller, request.name, request.line)
        given = [source.tensor for source in request.sources]
        call = self.begin(site, lambda: form, q, k, weights + bytes_behind(mask), caller, given)
        call.arrange_out = request.arrange_out
        return call

    def finish_without_graph(self, call: WatchedCall, out: Tensor) -> None:
        """As in validation, a frozen layer, or a reentrant checkpoint's first pass."""
        if call.is_recompute and self._recomputed[call.site]:
            self._recomputed[call.site].pop()
        elif call.forward is not None:
            snapshot, q, k = call.forward
            snapshot.results["out"], snapshot.backend = out, call.backend
            snapshot.model_call, snapshot.is_inference = call.model_call, True
            snapshot.note_versions(q, k, out)
            self._readings.add(snapshot, q, k)

    def finish_fused(self, call: WatchedCall, out: Tensor, node: Node) -> None:
        call.backend = fused_backend_of(node)
        self._finish(call, out, node, 0, {node: FUSED_EXITS})

    def finish(
        self,
        call: WatchedCall,
        out: Tensor,
        arranged: Tensor,
        graph: CallGraph,
        sources: list[Source],
    ) -> None:
        exits: defaultdict[Node, Exits] = defaultdict(list)
        for source, edge in graph.exits_of(sources):
            if edge is not None:
                views = source.views.items()
                exits[edge[0]] += [(edge[1], GRADIENT_ROLES[role], view) for role, view in views]
        self._finish(call, arranged, graph.nodes[0], out.output_nr, exits)

    def _finish(
        self, call: WatchedCall, out: Tensor, last: Node, output: int, exits: dict[Node, Exits]
    ) -> None:
        if call.forward is not None:
            call.forward.snapshot.results["out"] = out.detach()
        if call.is_recompute or not exits:
            return
        call.hook(last, output, exits, self._on_arrival, self._on_gradients)
        if call.is_checkpointed:
            # Holding on would undo the memory that checkpointing saves.
            call.forward = None
        else:
            self._unanswered[call.site] = call

    def _on_arrival(self, call: WatchedCall) -> None:
        self.in_backward = call
        self._recorder.log.fly(call.site, self._recorder.steps.current, b"backward")

    def _on_gradients(self, call: WatchedCall) -> None:
        recorder = self._recorder
        self.in_backward = None
        recorder.log.land(recorder.steps.current)
        try:
            # Otherwise its views are harmless, and the readings hide their own arithmetic.
            is_seen = torch.is_grad_enabled() or torch_api.is_any_mode_enabled()
            with unobserved() if is_seen else nullcontext():
                if (forward := self.take(call)) is not None:
                    self._readings.add(*forward)
        except Exception:
            recorder.note_own_failure()

    def take(self, call: WatchedCall) -> Forward | None:
        """With what it has of its gradients."""
        forward, call.forward = call.forward, None
        gradients = call.take_gradients()
        if self._unanswered.get(call.site) is call:
            del self._unanswered[call.site]
        # A checkpoint's calls are recomputed in order, and differentiated in reverse.
        if call.is_checkpointed and self._recomputed[call.site]:
            forward = self._recomputed[call.site].pop()
        # A vectorised Jacobian's gradients have no numbers to read.
        if forward is None or not all(map(is_plain, gradients.values())):
            return None
        snapshot = forward.snapshot
        snapshot.order, snapshot.backend = call.order, call.backend
        snapshot.results.update(gradients)
        snapshot.model_call, call.model_call = call.model_call, None
        return forward

    def after_backward(self) -> None:
        self._recomputed.clear()
        self._sites_called.clear()
        self.model_call = self.in_backward = None

    def read_unanswered(self) -> None:
        if not self._unanswered:
            return
        calls, self._unanswered = self._unanswered, {}
        with unobserved():
            for call in calls.values():
                if call.forward is not None and all(map(has_memory, call.forward.snapshot.weights)):
                    whole, q, k = call.forward
                    form = whole.form
                    snapshot = Snapshot(call.site, call.order, partial(_given, form))
                    snapshot.backend, snapshot.model_call = call.backend, call.model_call
                    snapshot.results, snapshot.other_bytes = dict(whole.results), whole.other_bytes
                    snapshot.weights = whole.weights
                    snapshot.is_abandoned = partial(_has_gone, weakref.ref(call))
                    self._readings.add(snapshot, q.detach(), k.detach())


def _given(form: Form) -> Form:
    return form


def _has_gone(call: weakref.ref[WatchedCall]) -> bool:
    return call() is None
