"""Patches `flex_attention`, eager or compiled on its own."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from torch import Tensor

from attnscope.log import Json
from attnscope.readers import flex
from attnscope.readers.flex_form import describe_compilation
from attnscope.wrapping import Function, wrap, wrapped


class FlexCalls:
    """When a check is for a GPU, a call on the CPU runs unfused, so that the script can train."""

    def __init__(self, module: ModuleType, recording: Callable[[Function], Function]) -> None:
        self._module, self._recording = module, recording
        self._eager: Function = getattr(module, flex.NAME)
        self._patched = wrap(module, flex.NAME, self._around(None))

    def compiled(
        self, target: object, arguments: dict[str, Any], compile_it: Callable[[Function], Function]
    ) -> Function | None:
        """Compiled on its own, as it usually is, the call can be recorded from outside."""
        if target is not self._patched:
            return None
        return wrapped(compile_it(self._eager), self._around(describe_compilation(arguments)))

    def _around(self, compilation: Json | None) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            query = args[0] if args else kwargs.get("query")
            is_for_gpu = bool(os.environ.get("ATTNSCOPE_FOR_GPU"))
            is_unfused = is_for_gpu and isinstance(query, Tensor) and query.is_cpu
            read = functools.partial(flex.read, compilation=compilation, is_unfused=is_unfused)
            return self._recording(read)(self._unfused if is_unfused else original, *args, **kwargs)

        return around

    def _unfused(self, *args: Any, **kwargs: Any) -> Any:
        with self._any_device():
            return self._eager(*args, **kwargs)

    @contextmanager
    def _any_device(self) -> Iterator[None]:
        """The eager form has a backward everywhere, but PyTorch refuses it on the CPU."""
        names = vars(self._module)
        check, names["_validate_device"] = names.get("_validate_device"), lambda *_: None
        try:
            yield
        finally:
            names["_validate_device"] = check
