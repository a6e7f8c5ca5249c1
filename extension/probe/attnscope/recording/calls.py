"""The one way in for every attention call. The step's depth decides what is done with it."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, Unreadable
from attnscope.base.locations import Line
from attnscope.recording.depth import Depth, OpenCall, Returned
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import write_failure
from attnscope.tensors.access import is_plain
from attnscope.tensors.dtensor import can_arrange, is_dtensor, local_part
from attnscope.tensors.graph import next_sequence_number
from attnscope.tensors.nested import has_items
from attnscope.tracing.inside_call import inside_call, this_thread


def output_of(returned: object, place: int = 0) -> Tensor | None:
    out = returned[place] if isinstance(returned, (tuple, list)) and returned else returned
    is_readable = is_plain(out) or has_items(out) or is_dtensor(out)
    return out if isinstance(out, Tensor) and is_readable else None


class Calls:
    def __init__(self, recorder: Recorder, deep: Depth, light: Depth) -> None:
        self._recorder, self._deep, self._light = recorder, deep, light
        self.listeners: list[Callable[[AttentionCall, FrameType], None]] = []
        self.return_listeners: list[Callable[[AttentionCall, Returned], None]] = []

    @property
    def depth(self) -> Depth:
        return self._deep if self._recorder.steps.is_deep else self._light

    def run(
        self,
        name: str,
        read: Callable[[], AttentionCall | None],
        caller: FrameType,
        attend: Callable[[], Any],
    ) -> Any:
        """Records the call that `attend` makes, and returns its result."""
        if this_thread.is_inside_call:
            run_attention = this_thread.run_attention
            return run_attention(name, read, attend) if run_attention else attend()
        call = None
        try:
            with torch_api.DisableTorchFunction():
                call = read()
        except Unreadable as reason:
            return self.run_unreadable(name, str(reason), caller, attend)
        except Exception:
            self._recorder.note_own_failure()
        if call is None:
            return attend()
        opened = self._begin(call, caller)
        first_sequence_number = next_sequence_number([each.tensor for each in call.sources])
        try:
            returned = self.run_marked(opened.site if opened else None, attend)
        except Exception as error:
            if opened:
                opened.fail(error)
            raise
        self._finish(call, opened, returned, first_sequence_number)
        return returned

    def run_marked(self, site: int | None, attend: Callable[[], Any]) -> Any:
        """The capture names the site meanwhile, in case the process crashes."""
        log, step = self._recorder.log, self._recorder.steps.current
        if site is not None:
            log.mark_running(site, step, b"forward")
        try:
            with inside_call():
                return attend()
        finally:
            log.mark_idle(step)

    def add_returned(
        self, call: AttentionCall, caller: FrameType, returned: object, first_sequence_number: int
    ) -> None:
        """For a call that is recognised only once it has returned."""
        self._finish(call, self._begin(call, caller), returned, first_sequence_number)

    def _begin(self, call: AttentionCall, caller: FrameType) -> OpenCall | None:
        recorder = self._recorder
        this_thread.calls_made += 1
        recorder.needs_operations |= call.traits.needs_operations
        if recorder.steps.is_deep and not torch_api.is_in_backward():
            with recorder.recording():
                recorder.steps.end_step_if_discarded()
                for listener in self.listeners:
                    listener(call, caller)
        return self.depth.begin(call, caller)

    def _finish(
        self, call: AttentionCall, opened: OpenCall | None, returned: object, first: int
    ) -> None:
        try:
            if not opened or (out := output_of(returned)) is None:
                return
            if can_arrange(call.arrange_out, out):
                opened.finish(out, first)
                self._tell_listeners(call, opened, local_part(out))
            else:
                self._recorder.write_once("unreadable", site=opened.site, reason="placements")
        except Exception:
            self._recorder.note_own_failure()

    def _tell_listeners(self, call: AttentionCall, opened: OpenCall, out: Tensor) -> None:
        if opened.call_id is not None:
            for listener in self.return_listeners:
                listener(call, Returned(opened.call_id, opened.is_kept, out))

    def after_backward(self) -> None:
        self._light.after_backward()
        self._deep.after_backward()

    def run_unreadable(
        self, name: str, reason: str, caller: FrameType, attend: Callable[[], Any]
    ) -> Any:
        # A subclass such as CausalBias may call again with plain tensors, which are recorded.
        calls_before = this_thread.calls_made
        try:
            return attend()
        except Exception as error:
            self.note_failure(name, error, caller)
            raise
        finally:
            if this_thread.calls_made == calls_before:
                self.note_unreadable(name, reason, caller)

    def note_unreadable(
        self, name: str, reason: str, caller: FrameType, line: Line | None = None
    ) -> None:
        this_thread.calls_made += 1
        with self._recorder.recording():
            site = self._recorder.sites.identify(caller, name, line)
            kind, _, names = reason.partition(" ")
            self._recorder.write_once("unreadable", site=site, reason=kind, names=names or None)

    def note_failure(self, name: str, error: BaseException, caller: FrameType) -> None:
        """For a call that raised and could not be read."""
        recorder = self._recorder
        if recorder.steps.is_deep or recorder.policy.wants_raise():
            with recorder.recording():
                write_failure(recorder, recorder.sites.identify(caller, name), "forward", error)
