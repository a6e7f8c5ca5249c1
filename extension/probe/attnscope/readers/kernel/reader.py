"""Recognises a script's own attention kernel. Experiments find its axes, mask and scale."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, Unreadable, require_readable
from attnscope.base.patching import Function
from attnscope.experiments.kernel.kernel import KERNEL_RERUN, Kernel, apply_alike
from attnscope.experiments.kernel.layout_trials import trials_after_raise
from attnscope.experiments.kernel.offsets import OffsetFinder, reach_outside
from attnscope.experiments.kernel.slots import (
    Slot,
    find_slots,
    names_attention,
    place_of_output,
    returns_its_inputs,
)
from attnscope.readers.context import LibraryKernel, ReaderContext
from attnscope.readers.kernel.arguments import PlainCall, arguments_by_name
from attnscope.readers.kernel.call import KernelCalls, with_offsets
from attnscope.recording.calls import output_of
from attnscope.recording.layouts import LayoutRecord
from attnscope.tensors.graph import next_sequence_number
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.inside_call import inside_call, this_thread
from attnscope.tracing.operation import UNINITIALISED
from attnscope.tracing.stack import checkpoint_phase

_SOFTMAXES = {"softmax", "log_softmax", "scaled_dot_product_attention"}
_EXPS = {"exp", "exp2"}
_ATTEMPTS = 3
_HALVES = (torch.bfloat16, torch.float16)


def install(context: ReaderContext) -> None:
    reader, stopper = _KernelReader(context), context.recorder.steps.stopper
    context.run_kernel = reader.run
    unbound = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        return unbound.__get__(None, function)(*args, **kwargs)

    def around(original: Function, function: type, /, *args: Any, **kwargs: Any) -> Any:
        if function.__module__.startswith("torch."):
            # PyTorch has taken the mode off for an operator, whose own operations are wanted.
            is_collected = context.recorder.tracer.kernel_operations is not None
            with context.mode.restored() if is_collected else nullcontext():
                return original(function, *args, **kwargs)
        stopper.stop_again_if_swallowed()
        return reader.run(function, partial(original, function), args, kwargs, sys._getframe())

    wrap(torch.autograd.Function, "apply", around, original=apply, bind=classmethod)


class _KernelReader:
    def __init__(self, context: ReaderContext) -> None:
        self._recorder, self._calls, self._runner = context.recorder, context.calls, context.runner
        self._libraries = context.library_kernels
        self._offsets = OffsetFinder(context.recorder.tracer.view_histories)
        self._kernel_calls = KernelCalls(context.runner, self._offsets)
        self._failed_attempts: dict[type, int] = {}
        self._reasons: dict[type, str] = {}
        # Those that take q, k and v, and only prepare them for attention.
        self._preparations: set[type] = set()

    def run(
        self,
        function: type,
        apply: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        caller: FrameType,
    ) -> Any:
        attend = partial(apply, *args, **kwargs)
        if this_thread.is_inside_call or function in self._preparations:
            return attend()
        is_known = self._kernel_calls.knows(function)
        library = next((each for each in self._libraries if each.matches(function)), None)
        if not (self._recorder.steps.is_deep or is_known or library):
            return attend()
        named = {**arguments_by_name(function, args), **kwargs}
        library = None if library and library.needs_experiments(named) else library
        may_be_wrapper = getattr(function, "may_be_wrapper", False) and not is_known
        calls_before = this_thread.calls_made
        with torch_api.DisableTorchFunction():
            slots = find_slots(named)
            refusal = slots and self._refusal(function, named, slots)
            again = partial(apply_alike, apply, list(kwargs))
            kernel = Kernel(function, again, named, slots) if slots and not refusal else None
        # Inside one call, so that its operations are not read as hand-written attention.
        as_one_call = partial(self._collect_operations, attend, set())
        if library:
            read = partial(self._read_library, library, function, named, kernel)
            return self._calls.run(library.name, read, caller, as_one_call)
        is_named = slots is not None and names_attention(function.__name__, slots)
        if refusal and is_named:
            run = attend if refusal == "callable" or may_be_wrapper else as_one_call
            return self._calls.run_unreadable(function.__name__, refusal, caller, run)
        # One that takes a function and is not named for attention may wrap a whole layer.
        if kernel is None or (any(map(callable, args)) and not is_named):
            return attend()

        first_sequence_number = next_sequence_number(named[name] for name in kernel.inputs)
        operations: set[str | torch.dtype] = set()
        began = time.perf_counter()
        site = None
        # A site is listed, and an operator that takes q, k and v may only prepare them.
        is_likely = (
            names_attention(function.__name__) if issubclass(function, PlainCall) else is_named
        )
        if (
            (is_likely or is_known)
            and not may_be_wrapper
            and checkpoint_phase(caller) != "recompute"
        ):
            with self._recorder.recording():
                site = self._recorder.sites.identify(caller, function.__name__)
        try:
            collect = partial(self._collect_operations, attend, operations)
            returned = attend() if may_be_wrapper else self._calls.run_marked(site, collect)
        except Exception as error:
            is_own = is_named and this_thread.calls_made == calls_before
            if is_own and checkpoint_phase(caller) != "recompute":
                self._note_raise(function, kernel, named, error, caller)
            raise
        seconds = time.perf_counter() - began
        with torch_api.DisableTorchFunction():
            kernel.output_place = place_of_output(returned, kernel.given("q"), kernel.given("v"))
        out = output_of(returned, kernel.output_place)
        # With other arguments, it may yet compute attention itself.
        if may_be_wrapper and this_thread.calls_made > calls_before:
            return returned
        kernel.has_only_exp = not (is_named or operations & _SOFTMAXES)
        if out is None or (kernel.has_only_exp and not operations & _EXPS):
            self._failed_attempts[function] = _ATTEMPTS
            return returned
        call = None
        kernel.inner_dtype = next((each for each in _HALVES if each in operations), None)
        kernel.allocates_empty = bool(operations & UNINITIALISED)
        grad_enabled = torch.is_grad_enabled()
        with self._recorder.recording():
            call = self._kernel_calls.read(function, kernel, named, out, seconds)
        if call is not None:
            call.grad_enabled = grad_enabled
            is_learned = grad_enabled and any(named[name].requires_grad for name in kernel.inputs)
            if is_learned and not out.requires_grad:
                call.facts["declared"]["detaches"] = True
            self._calls.add_returned(call, caller, out, first_sequence_number)
            return returned
        if not self._kernel_calls.knows(function):
            self._failed_attempts[function] = self._failed_attempts.get(function, 0) + 1
            if not is_likely and returns_its_inputs([*map(kernel.given, "qkv")], returned):
                self._preparations.add(function)
                return returned
        self._reasons[function] = "state" if kernel.has_unrestorable_state else "kernel"
        if not torch_api.KERNELS.is_on:
            self._reasons[function] = "turned-off"
        if is_named:
            self._calls.note_unreadable(function.__name__, self._reasons[function], caller)
            with self._recorder.recording():
                self._write_layout(function, kernel, named, caller, None)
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

    def _collect_operations(
        self, forward: Callable[[], Any], operations: set[str | torch.dtype]
    ) -> Any:
        tracer = self._recorder.tracer
        with inside_call():
            tracer.kernel_operations = operations
            try:
                return forward()
            finally:
                tracer.kernel_operations = None

    def _read_library(
        self, library: LibraryKernel, function: type, named: dict[str, Any], kernel: Kernel | None
    ) -> AttentionCall:
        call = library.read(function, named)
        if kernel is None:
            return call
        kernel.allocates_empty = True
        axes = library.axis_order(kernel.given("q"))
        offsets = self._offsets.find(function, kernel, named, axes.sequence)
        call.check_backward = self._kernel_calls.backward_checker(kernel, axes, offsets)
        return with_offsets(call, offsets)

    def _note_raise(
        self,
        function: type,
        kernel: Kernel,
        named: dict[str, Any],
        error: Exception,
        caller: FrameType,
    ) -> None:
        with self._recorder.recording():
            if self._recorder.policy.wants_failure(function):
                self._write_layout(function, kernel, named, caller, error)
                self._calls.note_failure(function.__name__, error, caller)

    def _write_layout(
        self,
        function: type,
        kernel: Kernel,
        named: dict[str, Any],
        caller: FrameType,
        error: Exception | None,
    ) -> None:
        """Logs the layouts of a call that raised, or that could not be read."""
        site = self._recorder.sites.identify(caller, function.__name__)
        axes = self._kernel_calls.known_axis_order(function, kernel)
        offsets = self._offsets.find(
            function, kernel, named, None if axes is None else axes.sequence
        )
        conditions = tuple(each.condition for each in offsets.values())
        if not (self._recorder.policy.is_novel(site, ("unread", conditions)) or error):
            return
        trials = None
        if error and not reach_outside(offsets):
            trials = self._runner.run(
                KERNEL_RERUN, partial(trials_after_raise, kernel, offsets)
            ).value
        record = LayoutRecord(self._recorder, site, None)
        for name, role in kernel.roles.items():
            arrange = axes.arrange if axes and role in ("q", "k", "v") else None
            record.add(role, self._recorder.tracer.view_histories.of(named[name]), arrange)
        described = {side: each.describe() for side, each in offsets.items()}
        record.note(offsets=described, trials=trials)
        record.write()
