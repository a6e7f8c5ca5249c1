"""A script's own `autograd.Function`. Nothing is assumed of it that an experiment can find out."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import Tensor

from attnscope.attention import AttentionCalls, output_of
from attnscope.graph import next_sequence_number
from attnscope.log import Json
from attnscope.readers import flash_attn, kernel_arguments, kernel_slopes
from attnscope.readers.kernel_box import KernelBox, Slot, find_slots
from attnscope.readers.kernel_layout import Layout, find_layout
from attnscope.readers.kernel_weights import Weights
from attnscope.recorder import Recorder
from attnscope.request import Arrange, Recovered, Request, Source, Unreadable, require_readable

Result = TypeVar("Result")

_NAMES_ATTENTION = re.compile(r"att(n|en)|flash|mha|sdpa", re.IGNORECASE)
_SOFTMAXES = {"softmax", "log_softmax", "exp", "exp2", "scaled_dot_product_attention"}
_SECONDS_FOR_AN_EXPERIMENT = 10
_SECONDS_FOR_ALL = 60
_ATTEMPTS = 3
_HALVES = (torch.bfloat16, torch.float16)


class Kernels:
    def __init__(self, recorder: Recorder, calls: AttentionCalls) -> None:
        self._recorder, self._calls = recorder, calls
        self._layouts: dict[tuple[type, int], Layout] = {}
        self._failed_attempts: dict[type, int] = {}
        self._scales: dict[type, float] = {}
        self._seconds_left = float(_SECONDS_FOR_ALL)
        # The operations, and their operands' dtypes, in a forward pass that is being watched.
        self.operations: set[str | torch.dtype] | None = None

    def run(
        self, function: type, apply: Callable[..., Any], args: tuple[Any, ...], caller: FrameType
    ) -> Any:
        if self._calls.inside_call or any(map(callable, args)):  # a checkpoint takes a function
            return apply(*args)
        named = kernel_arguments.by_name(function, args)
        if flash_attn.is_flash_attn(function):
            read = partial(flash_attn.read, function, named)
            return self._calls.run("flash_attn", read, caller, lambda: apply(*args))
        box = None
        with torch._C.DisableTorchFunction():
            slots = find_slots(named)
            if slots and self._is_candidate(function, named, slots):
                box = KernelBox(apply, named, slots)
        if box is None or slots is None:
            return apply(*args)

        first_sequence_number = next_sequence_number(named[slot.name] for slot in slots.values())
        operations: set[str | torch.dtype] = set()
        began = time.perf_counter()
        with self._calls.entered():
            self.operations = operations
            try:
                returned = apply(*args)
            finally:
                self.operations = None
        seconds = time.perf_counter() - began
        is_named = _NAMES_ATTENTION.search(function.__name__) or slots["q"].name in (
            "q",
            "query",
            "qkv",
        )
        out = output_of(returned)
        if out is None or not (is_named or operations & _SOFTMAXES):
            self._failed_attempts[function] = _ATTEMPTS
            return returned
        request = None
        box.inner_dtype = next((each for each in _HALVES if each in operations), None)
        grad_enabled = torch.is_grad_enabled()
        with self._recorder.recording():
            request = self._read(function, box, named, slots, out, seconds)
        if request is not None:
            request.grad_enabled = grad_enabled
            call = self._calls.begin(request, caller)
            self._calls.finish(call, request, caller, returned, first_sequence_number)
        elif is_named:
            self._calls.note_unreadable(function.__name__, "kernel", caller)
        return returned

    def _is_candidate(self, function: type, named: dict[str, Any], slots: dict[str, Slot]) -> bool:
        try:
            require_readable({slot.name: named[slot.name] for slot in slots.values()})
        except Unreadable:
            return False
        return self._failed_attempts.get(function, 0) < _ATTEMPTS

    def _experiment(self, seconds: float, work: Callable[[], Result]) -> Result | None:
        """Never among several ranks, where a kernel that communicates would hang on its own."""
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_distributed and torch.distributed.get_world_size() > 1:
            return None
        if seconds > min(_SECONDS_FOR_AN_EXPERIMENT, self._seconds_left):
            return None
        with self._timed(), self._calls.entered():
            try:
                return work()
            except Exception:  # the kernel's own, most likely
                return None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds_left -= time.perf_counter() - began

    def _read(
        self,
        function: type,
        box: KernelBox,
        named: dict[str, Any],
        slots: dict[str, Slot],
        out: Tensor,
        seconds: float,
    ) -> Request | None:
        if not box.is_intact:
            return None
        is_random, real = box.random.has_moved, out.detach()
        key = (function, box.given("q").dim())
        layout = self._layouts.get(key)
        if layout is None or not layout.suits(box, out):
            layout = self._experiment(0, partial(find_layout, box, out))
            if layout is None:
                self._failed_attempts[function] = self._failed_attempts.get(function, 0) + 1
                return None
            self._layouts[key] = layout
            # The first call may have spent its time compiling.
            began = time.perf_counter()
            self._experiment(0, box.run)
            seconds = time.perf_counter() - began
        weights = Weights(box, layout)
        numbers = [value for value in named.values() if isinstance(value, float)]

        @cache
        def is_repeatable() -> bool:
            return box.is_intact and bool(self._experiment(seconds, lambda: box.repeats(real)))

        @cache
        def measure() -> Recovered:
            measured = None
            if is_repeatable() and not is_random:
                measured = self._experiment(
                    seconds * weights.runs, lambda: weights.measure(numbers)
                )
            if measured and "scale" in measured.facts:
                self._scales[function] = measured.facts["scale"]
            return measured or Recovered({}, {"isOpaque": True})

        def examine(gradients: dict[str, Tensor]) -> Json | None:
            if not (is_repeatable() and box.is_intact):
                return None
            slopes = partial(kernel_slopes.measure_slopes, box, layout, gradients)
            return self._experiment(seconds * kernel_slopes.RUNS, slopes)

        if function not in self._scales:
            self._scales[function] = layout.arrange(box.given("q")).size(-1) ** -0.5
            measure()
        node = out.grad_fn
        return Request(
            "kernel",
            function.__name__,
            _sources(named, slots, layout),
            self._scales[function],
            dropout=(kernel_arguments.argument(named, r"drop", float) or 0.0) if is_random else 0.0,
            arrange_out=partial(layout.arrange_out, layout.out_shape(box)),
            facts={"declared": kernel_arguments.declared(function, box, slots)},
            recover=lambda _: measure(),
            examine=examine,
            saved=[t for t in getattr(node, "__dict__", {}).values() if isinstance(t, Tensor)],
        )


def _sources(named: dict[str, Any], slots: dict[str, Slot], layout: Layout) -> list[Source]:
    def view(pick: Arrange) -> Arrange:
        return lambda tensor: layout.arrange(pick(tensor))

    names = dict.fromkeys(slot.name for slot in slots.values())
    return [
        Source(named[name], {role: view(s.pick) for role, s in slots.items() if s.name == name})
        for name in names
    ]
