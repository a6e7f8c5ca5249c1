"""A script's own `autograd.Function`. Nothing is assumed of it that an experiment can find out."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch

from attnscope.attention import AttentionCalls, output_of
from attnscope.following.operation import UNINITIALISED
from attnscope.graph import next_sequence_number
from attnscope.layouts import LayoutRecord
from attnscope.readers import flash_attn, kernel_arguments
from attnscope.readers.experiments import Experiments
from attnscope.readers.kernel_box import KernelBox, find_slots
from attnscope.readers.kernel_offsets import OffsetFinder, reach_outside
from attnscope.readers.kernel_request import KernelReader, with_offsets
from attnscope.readers.kernel_trials import trials_after_raise
from attnscope.recorder import Recorder
from attnscope.request import Request, Unreadable, require_readable
from attnscope.stack import checkpoint_phase

_NAMES_ATTENTION = re.compile(r"att(n|en)|flash|mha|sdpa", re.IGNORECASE)
_SOFTMAXES = {"softmax", "log_softmax", "exp", "exp2", "scaled_dot_product_attention"}
_ATTEMPTS = 3
_HALVES = (torch.bfloat16, torch.float16)


class Kernels:
    def __init__(self, recorder: Recorder, calls: AttentionCalls) -> None:
        self._recorder, self._calls = recorder, calls
        self._experiments = Experiments(calls)
        self._offsets = OffsetFinder(recorder.follower.trails)
        self._reader = KernelReader(self._experiments, self._offsets)
        self._failed_attempts: dict[type, int] = {}
        # The operations, and their operands' dtypes, in a forward pass that is being watched.
        self.operations: set[str | torch.dtype] | None = None

    def run(
        self, function: type, apply: Callable[..., Any], args: tuple[Any, ...], caller: FrameType
    ) -> Any:
        if self._calls.inside_call or any(map(callable, args)):  # a checkpoint takes a function
            return apply(*args)
        is_known = self._reader.knows(function)
        if not (self._recorder.steps.is_deep or is_known or flash_attn.is_flash_attn(function)):
            return apply(*args)
        named = kernel_arguments.by_name(function, args)
        with torch._C.DisableTorchFunction():
            box = self._box(function, apply, named)
        if flash_attn.is_flash_attn(function):
            read = partial(self._read_flash_attn, function, named, box)
            return self._calls.run("flash_attn", read, caller, lambda: apply(*args))
        if box is None:
            return apply(*args)

        first_sequence_number = next_sequence_number(named[name] for name in box.inputs)
        first_name = box.slots["q"].name
        is_named = _NAMES_ATTENTION.search(function.__name__) or first_name in ("q", "query", "qkv")
        operations: set[str | torch.dtype] = set()
        began = time.perf_counter()
        site = None
        if (is_named or is_known) and checkpoint_phase(caller) != "recompute":
            with self._recorder.recording():
                site = self._recorder.sites.identify(caller, function.__name__)
        try:
            with self._calls.in_flight(site):
                returned = self._watch(lambda: apply(*args), operations)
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
        if is_named:
            self._calls.note_unreadable(function.__name__, "kernel", caller)
            with self._recorder.recording():
                self._write_layout(function, box, named, caller, None)
        return returned

    def _box(
        self, function: type, apply: Callable[..., Any], named: dict[str, Any]
    ) -> KernelBox | None:
        slots = find_slots(named)
        if not slots or self._failed_attempts.get(function, 0) >= _ATTEMPTS:
            return None
        try:
            require_readable({slot.name: named[slot.name] for slot in slots.values()})
        except Unreadable:
            return None
        return KernelBox(apply, named, slots)

    def _watch(self, forward: Callable[[], Any], operations: set[str | torch.dtype]) -> Any:
        with self._calls.entered():
            self.operations = operations
            try:
                return forward()
            finally:
                self.operations = None

    def _read_flash_attn(
        self, function: type, named: dict[str, Any], box: KernelBox | None
    ) -> Request | None:
        request = flash_attn.read(function, named)
        if request is None or box is None:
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
