"""Records an attention call around the real one."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Union

from torch import Tensor

from attnscope import node_lines, torch_api
from attnscope.backward import BackwardPasses
from attnscope.call import RecordedCall
from attnscope.failures import record_forward_failure
from attnscope.graph import graph_of, next_sequence_number
from attnscope.locations import Line
from attnscope.log import Json
from attnscope.nested import has_items, packed
from attnscope.random_state import RandomState
from attnscope.recorder import Recorder
from attnscope.request import Request, Unreadable
from attnscope.stack import checkpoint_phase, evaluation_mode
from attnscope.tensors import describe_all, is_plain
from attnscope.watching.calls import WatchedCalls
from attnscope.watching.watched_call import WatchedCall

Call = Union[RecordedCall, WatchedCall]


class _ThreadState(threading.local):
    # Tensor subclasses dispatch back into a patched function, and one kernel may wrap another.
    inside_call = False
    calls_made = 0


def output_of(returned: object) -> Tensor | None:
    first = returned[0] if isinstance(returned, tuple) and returned else returned
    return first if isinstance(first, Tensor) and (is_plain(first) or has_items(first)) else None


class AttentionCalls:
    def __init__(self, recorder: Recorder, passes: BackwardPasses, watched: WatchedCalls) -> None:
        self._recorder = recorder
        self._watched = watched
        self._passes = passes
        self._thread = _ThreadState()
        self._checkpointed: weakref.WeakSet[RecordedCall] = weakref.WeakSet()

    @property
    def inside_call(self) -> bool:
        return self._thread.inside_call

    @property
    def calls_made(self) -> int:
        return self._thread.calls_made

    @contextmanager
    def entered(self) -> Iterator[None]:
        was_inside, self._thread.inside_call = self._thread.inside_call, True
        try:
            yield
        finally:
            self._thread.inside_call = was_inside

    def run(
        self,
        name: str,
        read: Callable[[], Request | None],
        caller: FrameType,
        attend: Callable[[], Any],
    ) -> Any:
        if self._thread.inside_call:
            return attend()
        request = None
        try:
            with torch_api.DisableTorchFunction():
                request = read()
        except Unreadable as reason:
            return self.run_unreadable(name, str(reason), caller, attend)
        except Exception:
            self._recorder.note_own_failure()
        if request is None:
            return attend()
        call = self.begin(request, caller)
        first_sequence_number = next_sequence_number(each.tensor for each in request.sources)
        try:
            with self.entered(), self.in_flight(call.site if call else None):
                returned = attend()
        except Exception as error:
            self.note_raise(call, request, error)
            raise
        if isinstance(call, RecordedCall) and call.is_backward_in_doubt:
            call.note_trials(self._retry(call, request))
        self.finish(call, request, caller, returned, first_sequence_number)
        return returned

    @contextmanager
    def in_flight(self, site: int | None) -> Iterator[None]:
        log, step = self._recorder.log, self._recorder.steps.current
        if site is not None:
            log.fly(site, step, b"forward")
        try:
            yield
        finally:
            log.land(step)

    def note_raise(self, call: Call | None, request: Request, error: Exception) -> None:
        if isinstance(call, WatchedCall):
            watched, call = call, None
            # A checkpoint ends its recompute with an exception, and a script may catch any number.
            if not watched.is_recompute and self._recorder.policy.wants_raise():
                with self._recorder.recording():
                    call = RecordedCall(self._recorder, watched.site, request)
        if call is not None:
            trials = self._retry(call, request)
            with self._recorder.recording():
                call.note_trials(trials)
                call.on_raise("forward", error)
                record_forward_failure(self._recorder, error, call.site, call)

    def _retry(self, call: RecordedCall, request: Request) -> list[Json]:
        """Not `unobserved`, under which jagged tensors cannot compute."""
        if request.retry is None or not self._recorder.policy.wants_failure(("retry", call.site)):
            return []
        try:
            state = RandomState(request.sources[0].tensor.device)
            with self.entered(), state.rewound(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return request.retry()
        except Exception:
            self._recorder.note_own_failure()
            return []

    def run_unreadable(
        self, name: str, reason: str, caller: FrameType, attend: Callable[[], Any]
    ) -> Any:
        # A subclass such as CausalBias may call again with plain tensors, which are recorded.
        calls_before = self._thread.calls_made
        try:
            return attend()
        except Exception as error:
            self.note_failure(name, error, caller)
            raise
        finally:
            if self._thread.calls_made == calls_before:
                self.note_unreadable(name, reason, caller)

    def note_unreadable(
        self, name: str, reason: str, caller: FrameType, line: Line | None = None
    ) -> None:
        self._thread.calls_made += 1
        with self._recorder.recording():
            site = self._recorder.sites.identify(caller, name, line)
            self._recorder.write_once("unreadable", site=site, reason=reason)

    def note_failure(self, name: str, error: BaseException, caller: FrameType) -> None:
        """For a call that raised before it could be read."""
        if not (self._recorder.steps.is_deep or self._recorder.policy.wants_raise()):
            return
        with self._recorder.recording():
            site = self._recorder.sites.identify(caller, name)
            record_forward_failure(self._recorder, error, site, None)

    def begin(self, request: Request, caller: FrameType) -> Call | None:
        self._thread.calls_made += 1
        if request.kind in ("written", "kernel"):
            self._recorder.needs_operations = True
        with self._recorder.recording():
            if self._recorder.steps.is_deep and not torch_api.is_in_backward():
                self._recorder.steps.end_step_if_discarded()
            if not self._recorder.steps.is_deep:
                return self._watched.begin_request(request, caller)
            node_lines.keep_enabled()
            if checkpoint_phase(caller) == "recompute":
                self._restore_checkpointed(request)
                return None
            if request.dropout > 0 and request.kind != "written":
                request.facts["evaluating"] = evaluation_mode(caller)
            site = self._recorder.sites.identify(caller, request.name, request.line)
            call = RecordedCall(self._recorder, site, request)
            self._recorder.steps.note_deep_call()
            return call
        return None

    def finish(
        self,
        call: Call | None,
        request: Request,
        caller: FrameType,
        returned: object,
        first_sequence_number: int,
    ) -> None:
        if call is None:
            return
        with self._recorder.recording():
            out = output_of(returned)
            if out is None:
                return
            graph = graph_of(out, first_sequence_number)
            backend = (graph.backend if graph else None) if request.kind == "sdpa" else request.kind
            arranged = request.arrange_out(packed(out))
            if isinstance(call, WatchedCall):
                call.backend = backend
                if graph is None:
                    self._watched.finish_without_graph(call, arranged)
                else:
                    self._watched.finish(call, out, arranged, graph, request.differentiated)
                return
            call.on_return(out, arranged, backend)
            if graph is not None:
                self._passes.expect(call, request, out, graph)
                if request.kind != "written":
                    self._recorder.latest_differentiated = call.stand_in()
        if isinstance(call, RecordedCall) and checkpoint_phase(caller) == "forward":
            # Holding on would undo the memory that checkpointing saves.
            call.release()
            self._checkpointed.add(call)

    def _restore_checkpointed(self, request: Request) -> None:
        inputs = request.kernel_inputs()
        described = describe_all(inputs)
        for call in [call for call in self._checkpointed if call.inputs == described]:
            call.restore(inputs, request)
            self._checkpointed.discard(call)
