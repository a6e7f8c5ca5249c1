"""Records a call of `scaled_dot_product_attention` around the real one."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from types import FrameType

import torch
from torch import Tensor

from attnscope import node_lines
from attnscope.backward import BackwardPasses
from attnscope.call import RecordedCall, describe_all
from attnscope.graph import CallGraph
from attnscope.recorder import Recorder
from attnscope.request import Request
from attnscope.sites import checkpoint_phase
from attnscope.tensors import is_plain


class _ThreadState(threading.local):
    # Modes and tensor subclasses dispatch back into the patched function.
    inside_call = False
    calls_made = 0


class AttentionCalls:
    def __init__(self, recorder: Recorder, passes: BackwardPasses) -> None:
        self._recorder = recorder
        self._passes = passes
        self._thread = _ThreadState()
        self._checkpointed: weakref.WeakSet[RecordedCall] = weakref.WeakSet()

    def run(self, request: Request, caller: FrameType, attend: Callable[[], Tensor]) -> Tensor:
        if self._thread.inside_call:
            return attend()
        self._thread.calls_made += 1
        node_lines.keep_enabled()
        with torch._C.DisableTorchFunction():
            unreadable = request.unreadable_reason()
        if unreadable is not None:
            return self._run_unreadable(unreadable, caller, attend)
        self._thread.inside_call = True
        try:
            return self._run_recorded(request, caller, attend)
        finally:
            self._thread.inside_call = False

    def _run_unreadable(
        self, reason: str, caller: FrameType, attend: Callable[[], Tensor]
    ) -> Tensor:
        # A subclass such as CausalBias may call again with plain tensors, which are recorded.
        calls_before = self._thread.calls_made
        try:
            return attend()
        finally:
            if self._thread.calls_made == calls_before:
                with self._recorder.recording():
                    site = self._recorder.sites.identify(caller)
                    self._recorder.write_once("unreadable", site=site, reason=reason)

    def _run_recorded(
        self, request: Request, caller: FrameType, attend: Callable[[], Tensor]
    ) -> Tensor:
        phase = checkpoint_phase(caller)
        call = None
        with self._recorder.recording():
            if phase == "recompute":
                self._restore_checkpointed(request)
            else:
                call = RecordedCall(self._recorder, self._recorder.sites.identify(caller), request)
        if call is None:
            return attend()
        first_sequence_number = torch._C._autograd._get_sequence_nr()
        try:
            out = attend()
        except Exception as error:
            with self._recorder.recording():
                call.on_raise("forward", error)
            raise
        with self._recorder.recording():
            if out.grad_fn is not None and is_plain(out):
                graph = CallGraph(out, first_sequence_number, request.tensors.get("mask"))
                call.on_return(out, graph.backend)
                self._passes.expect(call, out, graph, request.differentiated)
            elif is_plain(out):
                call.on_return(out, None)
        if phase == "forward":
            # Holding on would undo the memory that checkpointing saves.
            call.release()
            self._checkpointed.add(call)
        return out

    def _restore_checkpointed(self, request: Request) -> None:
        inputs = request.kernel_inputs()
        described = describe_all(inputs)
        for call in [call for call in self._checkpointed if call.inputs == described]:
            call.hold(inputs)
            self._checkpointed.discard(call)
