"""A shorter way through a light step, for a fused call at a site that has had only such calls.

Its arguments are held unread, and become a `CallRecord` only if something is wrong with it. Every
Python call on this path is a few percent of its cost, so it makes few.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import FrameType
from typing import Any, Optional

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, Unreadable
from attnscope.base.patching import Function
from attnscope.capture.log import IDLE_FLIGHT, flight_in
from attnscope.experiments.model.model_call import ModelCall
from attnscope.recording.calls import Calls
from attnscope.recording.light.call import Forward, LightCall
from attnscope.recording.light.history import History
from attnscope.recording.light.measurements import LARGEST_HELD_BYTES, Measurements, held_bytes
from attnscope.recording.light.policy import LightRecording
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import bytes_behind, has_memory
from attnscope.tensors.graph import Gradients, Node, backend_named
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.stack import checkpoint_phase

Read = Callable[[tuple[Any, ...], dict[str, Any]], Optional[AttentionCall]]
# The arguments, the keywords, the output, the call's place in forward, and its `recover`.
_Held = tuple[tuple[Any, ...], dict[str, Any], Tensor, int, Any]


class RepeatedCalls:
    def __init__(
        self,
        recorder: Recorder,
        calls: Calls,
        light: LightRecording,
        history: History,
        measurements: Measurements,
    ) -> None:
        self.recorder, self.calls, self.light = recorder, calls, light
        self.history, self.measurements = history, measurements
        self._sites: dict[int, _Site] = {}

    def run(
        self,
        name: str,
        read: Read,
        original: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
    ) -> Tensor | None:
        """Takes scaled_dot_product_attention's arguments. None if the call is still to be made."""
        recorder, light, count = self.recorder, self.light, len(args)
        if recorder.heads.is_due or recorder.steps.is_deep or count < 3:
            return None
        q, k, v = args[:3]
        mask = args[3] if count > 3 else kwargs.get("attn_mask")
        if (
            not (type(q) is type(k) is type(v) is Tensor and torch.is_grad_enabled())
            or not (mask is None or (type(mask) is Tensor and not mask.requires_grad))
            or this_thread.is_inside_call
            or q.is_nested
            or not (q.numel() and v.numel())
        ):
            return None
        try:
            number = light.site_of(caller, name)
            node_type = light.fused_nodes.get(number)
            if node_type is None or checkpoint_phase(caller) is not None:
                return None
            site = self._sites.get(number)
            if site is None or site.node_type is not node_type:
                site = self._sites[number] = _Site(self, number, node_type, read)
            # Dropout can be drawn again only from the random state before the call.
            has_dropout = args[4] if count > 4 else kwargs.get("dropout_p")
            early = _read_unseen(read, args, kwargs) if has_dropout else None
        except Exception:
            return None  # the usual way reports it
        first, mark = torch_api.next_sequence_number(), recorder.log.overwrite_flight
        mark(site.in_forward)
        this_thread.is_inside_call = True
        try:
            out: Tensor = original(*args, **kwargs)
        except Exception as error:
            this_thread.is_inside_call = False
            site.note_raise(args, kwargs, error)
            raise
        finally:
            this_thread.is_inside_call = False
            mark(IDLE_FLIGHT)
        try:
            node: Node = out.grad_fn
            # Inside torch.func the node is the usual one, but the numbers cannot be read.
            is_usual = type(node) is node_type and has_memory(out)
            if not is_usual:
                late = partial(_read_unseen, read, args, kwargs)
                self._add_unusual(name, lambda: early or late(), caller, out, first)
                return out
            this_thread.calls_made += 1
            call = RepeatedCall()
            call.site, call.of = number, site
            call.held = (
                args,
                kwargs,
                out.detach(),
                next(recorder.call_order),
                early and early.recover,
            )
            if site.shapes != (q.shape, k.shape):
                site.note_shapes(q, k)
            site.history.calls += 1
            call.elements = site.elements
            call.size = site.size if mask is None else site.size + bytes_behind(mask)
            light.note_forward(call, q, caller)
            light.awaiting[number] = call
            node.register_prehook(call.on_arrival)
            node.register_hook(call.on_exit)
        except Exception:
            recorder.note_own_failure()
        return out

    def _add_unusual(
        self,
        name: str,
        read: Callable[[], AttentionCall | None],
        caller: FrameType,
        out: Tensor,
        first: int,
    ) -> None:
        try:
            call = read()
        except Unreadable as reason:
            self.calls.note_unreadable(name, str(reason), caller)
            return
        if call is not None:
            self.calls.add_returned(call, caller, out, first)


class _Site:
    """What stays the same from one call to the next."""

    def __init__(self, owner: RepeatedCalls, number: int, node_type: type, read: Read) -> None:
        self.recorder, self.light = owner.recorder, owner.light
        self.measurements, self.history = owner.measurements, owner.history.sites[number]
        self.number, self.node_type, self._read = number, node_type, read
        self.backend = backend_named(node_type.__name__)
        self.in_forward = flight_in(number, b"forward")
        self.in_backward = flight_in(number, b"backward")
        self.shapes: tuple[torch.Size, ...] = ()
        self.size = self.elements = 0

    def note_shapes(self, q: Tensor, k: Tensor) -> None:
        self.shapes = (q.shape, k.shape)
        self.size, self.elements = held_bytes(q, k), q.numel() * k.numel()
        self.history.note_shapes(q, k)

    def note_raise(self, args: tuple[Any, ...], kwargs: dict[str, Any], error: Exception) -> None:
        call = None
        with suppress(Exception):  # such arguments are no attention
            call = self._read(args, kwargs)
        if call is not None:
            self.history.calls += 1
            self.light.note_raise(self.number, call, error)

    def forward_of(self, held: _Held) -> Forward | None:
        args, kwargs, out, order, recover = held
        if (call := self._read(args, kwargs)) is None:
            return None
        # Autocast, `sdpa_kernel` and the random state may have changed since the call.
        call.autocast_dtype, call.grad_enabled, call.recover = out.dtype, True, recover
        del call.facts["enabled"]
        forward = self.light.forward_of(self.number, call, call.unarranged_inputs())
        record = forward.record
        record.order, record.backend, record.results["out"] = order, self.backend, out
        return forward

    def record_of(
        self, held: _Held, gradients: Gradients, model_call: ModelCall | None
    ) -> CallRecord | None:
        if (forward := self.forward_of(held)) is None:
            return None
        forward.record.results.update(_by_role(gradients))
        forward.record.model_call = model_call
        return forward.record


class RepeatedCall(LightCall):
    of: _Site
    held: _Held | None
    size: int
    elements: int
    # grad_output, and then those of q, k and v.
    gradients: Gradients = ()

    # `RepeatedCalls.run` sets the fields.
    __init__ = object.__init__  # type: ignore[assignment]

    @cached_property
    def backend(self) -> str:  # type: ignore[override]
        return self.of.backend

    @cached_property
    def forward(self) -> Forward | None:  # type: ignore[override]
        held, self.held = self.held, None
        self.order = held[3] if held else 0
        return held and self.of.forward_of(held)

    def take_gradients(self) -> dict[str, Tensor]:
        gradients, self.gradients = self.gradients, ()
        return _by_role(gradients)

    def on_arrival(self, given: Gradients) -> None:
        if given[0] is not None and not self._has_arrived:
            site = self.of
            self._has_arrived, self.gradients, site.light.in_backward = True, given[:1], self
            site.recorder.log.overwrite_flight(site.in_backward)

    def on_exit(self, made: Gradients, _: Gradients) -> None:
        if not self.gradients:
            return
        site, held = self.of, self.held
        light = site.light
        _given, dq, dk, dv = gradients = self.gradients + made[:3]
        is_whole = dq is not None and dk is not None and dv is not None and has_memory(dq)
        if held is None or not is_whole or self.size > LARGEST_HELD_BYTES:
            self.gradients = gradients
            light.on_gradients(self)
            return
        record = partial(site.record_of, held, gradients, self.model_call)
        # The script may keep the graph, and with it this object, for long.
        self.held = self.model_call = light.in_backward = None
        self.gradients = ()
        site.recorder.log.overwrite_flight(IDLE_FLIGHT)
        if light.awaiting.get(site.number) is self:
            del light.awaiting[site.number]
        try:
            measurement = (site.number, record, 3, True, self.elements)
            site.measurements.add_tensors(measurement, held[0][:2], made[:3], self.size)  # type: ignore[arg-type]
        except Exception:
            site.recorder.note_own_failure()


def _read_unseen(read: Read, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AttentionCall | None:
    with torch_api.DisableTorchFunction():
        return read(args, kwargs)


def _by_role(gradients: Gradients) -> dict[str, Tensor]:
    held = zip(("gradOut", "dq", "dk", "dv"), gradients)
    return {role: each for role, each in held if each is not None}
