"""Chooses the configuration of autotuned Triton kernels, and checks the interpreter's addresses.

Saved tests carry a copy of this module, so it needs only torch and Triton.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

_WRONG_IN_BFLOAT16 = "Triton's interpreter computes bfloat16 wrongly, so this needs a GPU"


class Access(NamedTuple):
    """A load or store that reached outside its tensor."""

    operation: str
    pointer: str
    file: str
    line: int


class _Region(NamedTuple):
    name: str
    start: int
    end: int
    item_size: int
    is_own: Any


class TritonLaunches:
    def __init__(self) -> None:
        self.is_interpreted = False
        self.is_used = False
        # By kernel, the values that each of its configurations sets.
        self.configurations: dict[str, list[dict[str, Any]]] = {}
        self.constants: dict[str, int] = {}
        self.start_over(0, [])

    def start_over(self, configuration: int, buffers: list[Any], around: float = math.nan) -> None:
        """A load from outside a tensor gives `around`, and a store there is dropped."""
        self.outside: list[Access] = []
        # By the address of a storage, the first line that stored to it.
        self.stores: dict[int, tuple[str, int]] = {}
        self._configuration, self._buffers, self._around = configuration, buffers, around
        self._regions: list[_Region] = []
        self._patched: set[int] = set()

    def install(self, *, interprets: bool) -> None:
        """With `interprets`, TRITON_INTERPRET=1 must have been set before Triton's import."""
        self.is_interpreted = interprets
        _around(_module("runtime.autotuner").Autotuner, "run", self._run_one_configuration)
        if not interprets:
            _around(_module("runtime.jit").JITFunction, "run", self._launch_compiled)
            return
        interpreter = _module("runtime.interpreter")
        _around(interpreter.GridExecutor, "__call__", self._launch_interpreted)
        _around(interpreter, "_patch_lang", self._patch_language_once)
        builder = interpreter.InterpreterBuilder
        _around(builder, "create_masked_load", self._load)
        _around(builder, "create_masked_store", functools.partial(self._store, 2))
        _around(builder, "create_atomic_rmw", functools.partial(self._store, 3))
        for name in ("create_dot", "binary_op"):
            _around(builder, name, _refuse_bfloat16)
        # An address made from a number may point into any tensor.
        _around(builder, "create_int_to_ptr", self._stop_checking)
        # Its checks for integer overflow double the work, and report nothing outside debug mode.
        own = interpreter.interpreter_builder
        if hasattr(own.options, "sanitize_overflow"):
            own.options = dataclasses.replace(own.options, sanitize_overflow=False)
        _pretend_to_have_a_gpu()

    def _run_one_configuration(self, run: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        every = tuner.configs
        # The interpreter has no warps or stages.
        settings = [each.kwargs if self.is_interpreted else each.all_kwargs() for each in every]
        distinct = [at for at, each in enumerate(settings) if settings.index(each) == at]
        self.configurations[tuner.base_fn.__name__] = [settings[at] for at in distinct]
        wanted = every[distinct[self._configuration % len(distinct)]]
        tuner.nargs = dict(zip(tuner.arg_names, args))
        allowed = tuner.prune_configs(kwargs) if len(every) > 1 else every
        tuner.configs = [wanted if wanted in allowed else allowed[0]]
        try:
            return run(tuner, *args, **kwargs)
        finally:
            tuner.configs = every

    def _note_launch(self, named: dict[str, Any], constants: list[str]) -> None:
        self.is_used = True
        self.constants.update({n: named[n] for n in constants if type(named.get(n)) is int})

    def _launch_compiled(self, run: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        constants = [each.name for each in function.params if each.is_constexpr]
        self._note_launch({**dict(zip(function.arg_names, args)), **kwargs}, constants)
        return run(function, *args, **kwargs)

    def _launch_interpreted(self, run: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
        named = {**dict(zip(executor.arg_names, args)), **kwargs}
        self._note_launch(named, executor.constexprs)
        found = [
            self._region_of(name, tensor)
            for name, value in named.items()
            for each in (value if isinstance(value, tuple) else [value])
            if isinstance(tensor := getattr(each, "base", each), Tensor)
        ]
        self._regions = [region for region in found if region.end > region.start]
        self._patched.clear()
        try:
            return run(executor, *args, **kwargs)
        finally:
            self._patched.clear()

    def _region_of(self, name: str, tensor: Tensor) -> _Region:
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        buffer = next((each for each in self._buffers if each.cells.data_ptr() == start), None)
        item_size = buffer.cells.element_size() if buffer else 1
        is_own = buffer.is_own.numpy() if buffer else None
        return _Region(name, start, start + storage.nbytes(), item_size, is_own)

    def _patch_language_once(self, patch: Any, function: Any) -> Any:
        """Triton does this again for each call of `tl.max` and the like, which takes longest."""
        if id(function.__globals__) in self._patched:
            return None
        self._patched.add(id(function.__globals__))
        return patch(function)

    def _stop_checking(self, convert: Any, *args: Any) -> Any:
        self._regions = []
        return convert(*args)

    def _load(
        self, load: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **kw: Any
    ) -> Any:
        inside, outside, _ = self._split("load", pointers, mask)
        loaded = load(builder, pointers, inside, *rest, **kw)
        if outside is not None and loaded.data.dtype.kind == "f":
            loaded.data[outside] = self._around
        return loaded

    def _store(self, mask_at: int, store: Any, builder: Any, *given: Any) -> Any:
        args = list(given)
        args[mask_at], _, region = self._split("store", args[mask_at - 2], args[mask_at])
        if region and region.start not in self.stores:
            self.stores[region.start] = _kernel_line()
        return store(builder, *args)

    def _split(self, operation: str, pointers: Any, mask: Any) -> tuple[Any, Any, _Region | None]:
        """The mask without the addresses outside the tensor, those addresses, and that tensor."""
        addresses = pointers.data.view("int64")
        active = addresses[mask.data] if mask.data.shape == addresses.shape else addresses.ravel()
        if not self._regions or active.size == 0 or not mask.data.any():
            return mask, None, None
        low, high = int(active.min()), int(active.max())
        region = min(self._regions, key=lambda each: max(each.start - low, low - each.end + 1, 0))
        if low < region.start:  # it may begin before the tensor that it means
            region = next((r for r in self._regions if r.start <= high < r.end), region)
        own, start, size = region.is_own, region.start, region.item_size
        if (
            start <= low
            and high < region.end
            and (own is None or own[(active - start) // size].all())
        ):
            return mask, None, region
        is_inside = (addresses >= start) & (addresses < region.end)
        if own is not None:
            is_inside &= own[((addresses - start) // size).clip(0, own.size - 1)]
        access = Access(operation, region.name, *_kernel_line())
        if access not in self.outside:
            self.outside.append(access)
        return type(mask)(mask.data & is_inside, mask.dtype), mask.data & ~is_inside, region


def _module(name: str) -> Any:
    return importlib.import_module(f"triton.{name}")


def _around(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    def call_around(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, call_around)


def _is_library(frame: Any, *packages: str) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in packages


def _kernel_line() -> tuple[str, int]:
    frame: Any = sys._getframe()
    while frame.f_globals is globals() or _is_library(frame, "triton"):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _refuse_bfloat16(compute: Any, builder: Any, left: Any, *rest: Any) -> Any:
    if left.dtype.scalar.name == "bf16":
        raise NotImplementedError(_WRONG_IN_BFLOAT16)
    return compute(builder, left, *rest)


def _pretend_to_have_a_gpu() -> None:
    """Launchers ask for the target, and assert `q.is_cuda`."""
    target = _module("backends.compiler").GPUTarget("cuda", 80, 32)
    properties = {"max_shared_mem": 166912, "multiprocessor_count": 108, "warpSize": 32}
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_active_torch_device=lambda: torch.device("cpu"),
        utils=SimpleNamespace(get_device_properties=lambda _: properties),
    )
    _module("runtime").driver.set_active(driver)
    is_cuda = property(lambda _: not _is_library(sys._getframe(1), "torch", "attnscope"))
    setattr(Tensor, "is_cuda", is_cuda)  # noqa: B010 (mypy takes it to be read-only)
