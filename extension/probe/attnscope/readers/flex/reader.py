"""Patches `flex_attention`, eager or compiled on its own."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.frames import is_called_from
from attnscope.base.imports import after_import
from attnscope.base.patching import Function
from attnscope.readers.context import ReaderContext
from attnscope.readers.flex.call import NAME, read_flex
from attnscope.readers.flex.tiles import configured_compilation, describe_compilation
from attnscope.torch_api import internals
from attnscope.torch_api.wrapping import wrap, wrapped


def install(context: ReaderContext) -> None:
    def patch_module(module: ModuleType) -> None:
        context.compile_listeners.append(_FlexReader(module, context))

    after_import("torch.nn.attention.flex_attention", patch_module)


class _FlexReader:
    """When a check is for a GPU, a call on the CPU runs unfused, so that the script can train."""

    def __init__(self, module: ModuleType, context: ReaderContext) -> None:
        self._module, self._context = module, context
        self._patched = wrap(module, NAME, self._around(None))
        self._eager: Function = self._patched.__wrapped__  # type: ignore[attr-defined]
        self._eager_runs: list[Function] = []
        self._compiled_alone = functools.cache(lambda compile_it: compile_it(self._eager))
        self._is_for_gpu = bool(os.environ.get("ATTNSCOPE_FOR_GPU"))
        self._model_compilation: Json | None = None
        self._wants_cuda_autocast = False
        if self._is_for_gpu:
            wrap(torch.autocast, "__init__", self._note_autocast)

    def compiled(
        self, target: object, arguments: dict[str, Any], compile_it: Function
    ) -> Function | None:
        """Compiled on its own, as it usually is, the call can be recorded from outside."""
        if target is self._patched:
            return wrapped(compile_it(self._eager), self._around(describe_compilation(arguments)))
        self._model_compilation = describe_compilation(arguments)
        if self._is_for_gpu and arguments.get("fullgraph") and not torch.cuda.is_available():
            arguments["fullgraph"] = False  # the graph has to break at the refused call
        return None

    @contextmanager
    def running_eagerly(self, compile_it: Function) -> Iterator[None]:
        """In eager code that replaces compiled code, flex is still compiled, to save memory."""
        self._eager_runs.append(compile_it)
        try:
            yield
        finally:
            self._eager_runs.pop()

    def _around(self, own_compilation: Json | None) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            query = args[0] if args else kwargs.get("query")
            is_unfused = self._is_for_gpu and isinstance(query, Tensor) and query.is_cpu
            compilation = own_compilation
            is_compiled = own_compilation is not None
            if compilation is None and self._eager_runs:
                original, is_compiled = self._compiled_alone(self._eager_runs[-1]), True
            if compilation is None and (self._eager_runs or _is_in_compiled_code()):
                compilation = self._model_compilation
            facts = {
                "compiled": None if compilation is None else configured_compilation() | compilation,
                "unfused": is_unfused or None,
                "autocast": self._idle_autocast() if is_unfused else None,
            }
            is_compiled = is_compiled and not is_unfused
            read = functools.partial(read_flex, is_compiled=is_compiled, facts=present(facts))
            record = self._context.recording(NAME, read)
            return record(self._unfused if is_unfused else original, *args, **kwargs)

        return around

    def _note_autocast(self, original: Function, context: Any, /, *args: Any, **kwargs: Any) -> Any:
        named = {**dict(zip(("device_type", "dtype", "enabled"), args)), **kwargs}
        if named.get("device_type") == "cuda" and named.get("enabled", True):
            self._wants_cuda_autocast = True
        return original(context, *args, **kwargs)

    def _idle_autocast(self) -> str | None:
        """The dtype of a CUDA autocast around the call, which a CPU ignores."""
        torch.autocast_increment_nesting()
        is_inside = torch.autocast_decrement_nesting() > 0
        dtype = str(torch.get_autocast_dtype("cuda")).removeprefix("torch.")
        return dtype if is_inside and self._wants_cuda_autocast else None

    def _unfused(self, *args: Any, **kwargs: Any) -> Any:
        with self._any_device():
            return self._eager(*args, **kwargs)

    @contextmanager
    def _any_device(self) -> Iterator[None]:
        """The eager form has a backward everywhere, but PyTorch refuses it on the CPU."""
        names, name = vars(self._module), internals.FLEX_DEVICE_CHECK
        check, names[name] = names.get(name), lambda *_: None
        try:
            yield
        finally:
            names[name] = check


def _is_in_compiled_code() -> bool:
    """As after a graph break, where the call runs eagerly inside a compiled model."""
    return is_called_from(internals.DYNAMO_EVAL_FRAME)
