"""A script's own `autograd.Function`. Nothing is assumed of it that an experiment can find out."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch

from attnscope import torch_api
from attnscope.attention import AttentionCalls, output_of
from attnscope.following.operation import UNINITIALISED
from attnscope.graph import next_sequence_number
from attnscope.layouts import LayoutRecord
from attnscope.readers import flash_attn, kernel_arguments
from attnscope.readers.experiments import Experiments
from attnscope.readers.kernel_box import KernelBox, Slot, find_slots, names_attention
from attnscope.readers.kernel_offsets import OffsetFinder, reach_outside
from attnscope.readers.kernel_request import KernelReader, with_offsets
from attnscope.readers.kernel_trials import trials_after_raise
from attnscope.recorder import Recorder
from attnscope.request import Request, Unreadable, require_readable
from attnscope.stack import checkpoint_phase

_SOFTMAXES = {"softmax", "log_softmax", "exp", "exp2", "scaled_dot_product_attention"}
_ATTEMPTS = 3
_HALVES = (torch.bfloat16, torch.float16)


def _apply_alike(apply: Callable[..., Any], keywords: list[str], *values: Any) -> Any:
    """The last values go by keyword, as the script's did."""
    positional = len(values) - len(keywords)
    return apply(*values[:positional], **dict(zip(keywords, values[positional:])))


class Kernels:
    def __init__(self, recorder: Recorder, calls: AttentionCalls) -> None:
        self._recorder, self._calls = recorder, calls
        self._experiments = Experiments(calls)
        self._offsets = OffsetFinder(recorder.follower.trails)
        self._reader = KernelReader(self._experiments, self._offsets)
        self._failed_attempts: dict[type, int] = {}
        self._reasons: dict[type, str] = {}
        # The operations, and their operands' dtypes, in a forward pass that is being watched.
        self.operations: set[str | torch.dtype] | None = None

    def run(
        self,
        function: type,
        apply: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
    ) -> Any:
        attend = partial(apply, *args, **kwargs)
        if self._calls.inside_call:
            return attend()
        is_known, is_flash_attn = self._reader.knows(function), flash_attn.is_flash_attn(function)
        if not (self._recorder.steps.is_deep or is_known or is_flash_attn):
            return attend()
        named = {**kernel_arguments.by_name(function, args), **kwargs}
        with torch_api.DisableTorchFunction():
            slots = find_slots(named)
            refusal = slots and self._refusal(function, named, slots)
            again = partial(_apply_alike, apply, list(kwargs))
            box = KernelBox(function, again, named, slots) if slots and not refusal else None
        # Its operations are not to be taken for hand-written attention.
        as_one_call = partial(self._watch, attend, set())
        if is_flash_attn:
            read = partial(self._read_flash_attn, function, named, box)
            return self._calls.run("flash_attn", read, caller, as_one_call)
        is_named = slots is not None and names_attention(function.__name__, slots)
        if refusal and is_named:
            run = attend if refusal == "callable" else as_one_call
            return self._calls.run_unreadable(function.__name__, refusal, caller, run)
        # One that takes a function and is not named for attention may wrap a whole layer.
        if box is None or (any(map(callable, args)) and not is_named):
            return attend()

        first_sequence_number = next_sequence_number(named[name] for name in box.inputs)
        operations: set[str | torch.dtype] = set()
        began = time.perf_counter()
        site = None
        if (is_named or is_known) and checkpoint_phase(caller) != "recompute":
            with self._recorder.recording():
                site = self._recorder.sites.identify(caller, function.__name__)
        try:
            with self._calls.in_flight(site):
                returned = self._watch(attend, operations)
        except Exception as error:
            if is_named and checkpoint_phase(caller) != "recompute":
                self._note_raise(function, box, named, error, caller)
            raise
        seconds = time.perf_counter() - began
        out = output_of(returned)
        if out is None or not (is_named or operations & _SOFTMAXES):
            self._failed_attempts[function] = _ATTEMPTS
            return returned
        request = None
        box.inner_dtype = next((each for each in _HALVES if each in operations), None)
        box.allocates_empty = bool(operations & UNINITIALISED)
        grad_enabled = torch.is_grad_enabled()
        with self._recorder.recording():
            request = self._reader.read(function, box, named, out, seconds)
        if request is not None:
            request.grad_enabled = grad_enabled
            call = self._calls.begin(request, caller)
            self._calls.finish(call, request, caller, returned, first_sequence_number)
            return returned
        if not self._reader.knows(function):
            self._failed_attempts[function] = self._failed_attempts.get(function, 0) + 1
        self._reasons[function] = "state" if box.has_lasting_state else "kernel"
        if not torch_api.KERNELS.is_on:
            self._reasons[function] = "turned-off"
        if is_named:
            self._calls.note_unreadable(function.__name__, self._reasons[function], caller)
            with self._recorder.recording():
                self._write_layout(function, box, named, caller, None)
        return returned

    def _refusal(self, function: type, named: dict[str, Any], slots: dict[str, Slot]) -> str | None:
        """Why no experiment is to be made on this call."""
        if callable(next(iter(named.values()))):  # as a checkpoint's first argument is
            return "callable"
        if self._failed_attempts.get(function, 0) >= _ATTEMPTS:
            return self._reasons.get(function, "kernel")
        try:
            require_readable({slot.name: named[slot.name] for slot in slots.values()})
        except Unreadable as reason:
            return str(reason)
        return None

    def _watch(self, forward: Callable[[], Any], operations: set[str | torch.dtype]) -> Any:
        with self._calls.entered():
            self.operations = operations
            try:
                return forward()
            finally:
                self.operations = None

    def _read_flash_attn(
        self, function: type, named: dict[str, Any], box: KernelBox | None
    ) -> Request:
        request = flash_attn.read(function, named)
        if box is None:
            return request
        box.allocates_empty = True
        layout = flash_attn.layout_of(box)
        offsets = self._offsets.find(function, box, named, layout.sequence)
        request.examine = self._reader.examiner(box, layout, offsets)
        return with_offsets(request, offsets)

    def _note_raise(
        self,
        function: type,
        box: KernelBox,
        named: dict[str, Any],
        error: Exception,
        caller: FrameType,
    ) -> None:
        with self._recorder.recording():
            if self._recorder.policy.wants_failure(function):
                self._write_layout(function, box, named, caller, error)
                self._calls.note_failure(function.__name__, error, caller)

    def _write_layout(
        self,
        function: type,
        box: KernelBox,
        named: dict[str, Any],
        caller: FrameType,
        error: Exception | None,
    ) -> None:
        """Of a call that raised, or that could not be read."""
        site = self._recorder.sites.identify(caller, function.__name__)
        layout = self._reader.known_layout(function, box)
        offsets = self._offsets.find(
            function, box, named, None if layout is None else layout.sequence
        )
        conditions = tuple(each.condition for each in offsets.values())
        if not (self._recorder.policy.is_novel(site, ("unread", conditions)) or error):
            return
        trials = None
        if error and not reach_outside(offsets):
            trials = self._experiments.run(0, partial(trials_after_raise, box, offsets))
        record = LayoutRecord(self._recorder, site, None)
        for name, role in box.roles.items():
            arrange = layout.arrange if layout and role in ("q", "k", "v") else None
            record.add(role, self._recorder.follower.trails.of(named[name]), arrange)
        described = {side: each.describe() for side, each in offsets.items()}
        record.note(offsets=described, trials=trials)
        record.write()
