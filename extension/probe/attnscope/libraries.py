"""Patches attention that is one call of a library's function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import torch

from attnscope import torch_api
from attnscope.attention import AttentionCalls
from attnscope.flex_calls import FlexCalls
from attnscope.following.mode import OperationMode
from attnscope.imports import after_import
from attnscope.readers import flash_attn, flex, sdpa, xformers
from attnscope.request import Request
from attnscope.steps import Steps
from attnscope.watching.sdpa import WatchedSdpa
from attnscope.wrapping import Function, wrap


class Libraries:
    def __init__(
        self, steps: Steps, calls: AttentionCalls, mode: OperationMode, watched: WatchedSdpa
    ) -> None:
        self._steps, self._calls, self._mode, self._watched = steps, calls, mode, watched
        self._flex: FlexCalls | None = None

    @property
    def inside_call(self) -> bool:
        return self._calls.inside_call

    def _recording(self, name: str, read: Callable[..., Request | None]) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._steps.stopper.stop_again_if_swallowed()
            with self._mode.lifted():
                return self._calls.run(
                    name,
                    lambda: read(args, kwargs),
                    sys._getframe(),
                    lambda: original(*args, **kwargs),
                )

        return around

    def patch(self) -> None:
        if torch_api.SDPA.is_on:
            self._patch_sdpa()
        after_import("torch.nn.attention.flex_attention", self._patch_flex)
        after_import("xformers.ops.fmha", self._patch_xformers)
        for name in flash_attn.MODULES:
            after_import(name, self._patch_flash_attn)

    def _patch_sdpa(self) -> None:
        recording = self._recording(sdpa.NAME, sdpa.read)

        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            is_light = not (self._steps.is_deep or self._mode.is_wanted or self.inside_call)
            if is_light and self._watched.takes(args):
                self._steps.stopper.stop_again_if_swallowed()
                return self._watched.run(original, args, kwargs, sys._getframe(2))
            return recording(original, *args, **kwargs)

        # Tensor subclasses recognise the function by identity, some under each of its two names.
        owner = torch_api.sdpa.owner if torch_api.sdpa else torch.nn.functional
        patched = wrap(owner, sdpa.NAME, around)
        torch.nn.functional.scaled_dot_product_attention = patched
        torch_api.register_builtin(patched, "aten::scaled_dot_product_attention")

    def _patch_flex(self, module: ModuleType) -> None:
        self._flex = FlexCalls(module, functools.partial(self._recording, flex.NAME))

    def _patch_xformers(self, module: ModuleType) -> None:
        if hasattr(module, xformers.NAME):
            wrap(module, xformers.NAME, self._recording(xformers.NAME, xformers.read))

    def _patch_flash_attn(self, module: ModuleType) -> None:
        """Its other entry points are autograd functions, and are seen as such."""
        name = flash_attn.WITH_CACHE
        if hasattr(module, name):
            wrap(module, name, self._recording(name, flash_attn.read_with_cache))

    def compiled_flex(
        self, target: object, arguments: dict[str, Any], compile_it: Callable[[Function], Function]
    ) -> Function | None:
        return self._flex.compiled(target, arguments, compile_it) if self._flex else None

    def standing_in(self, compile_it: Function) -> AbstractContextManager[None]:
        return self._flex.standing_in(compile_it) if self._flex else nullcontext()
