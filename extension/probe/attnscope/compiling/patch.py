"""Patches `torch.compile`, to keep the compiled code or to run an eager stand-in."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch import nn

from attnscope import torch_api
from attnscope.compiling.comparison import Comparisons, can_compare
from attnscope.compiling.fused_ops import FusedOps
from attnscope.following.mode import OperationMode
from attnscope.libraries import Libraries
from attnscope.locations import user_line
from attnscope.readers.flex_form import describe_compilation
from attnscope.recorder import Recorder
from attnscope.wrapping import Function, wrap, wrapped


class Compilers:
    def __init__(
        self,
        recorder: Recorder,
        libraries: Libraries,
        mode: OperationMode,
        fused: FusedOps,
        comparisons: Comparisons,
    ) -> None:
        self._recorder, self._libraries, self._mode = recorder, libraries, mode
        self._fused, self._comparisons = fused, comparisons

    def patch(self) -> None:
        wrap(torch, "compile", self._around)

    def _around(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        _keep_probe_uncompiled()
        target = args[0] if args else kwargs.pop("model", None)
        # With no target it is a decorator, which comes back here with one.
        if target is None or kwargs.get("disable") or _is_for_torch_itself():
            return original(target, **kwargs)
        if self._libraries.inside_call:  # eager flex_attention compiles itself
            return original(target, **kwargs)
        compile_it = functools.partial(original, **kwargs)
        if flex_call := self._libraries.compiled_flex(target, kwargs, compile_it):
            return flex_call
        is_stand_in = self._recorder.settings.compiled_code != "keep"
        inductor = describe_compilation(kwargs)
        self._recorder.write_once("compiled", inductor=inductor, standIn=is_stand_in or None)
        compiled = original(target, **kwargs)
        # A module keeps its wrapper, and so its `_orig_mod` and the keys of its state.
        is_module = isinstance(compiled, nn.Module)
        run = compiled.forward if is_module else compiled
        if is_stand_in:
            run = self._stand_in(run, target, compile_it)
        else:
            self._fused.patch()
            run = wrapped(run, self._without_mode)
        if is_module:
            compiled.forward = run
        return compiled if is_module else run

    def _without_mode(self, compiled: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo cannot trace every operation under a mode, and compiles again when it goes."""
        with self._mode.lifted():
            return compiled(*args, **kwargs)

    def _stand_in(self, compiled: Function, eager: Function, compile_it: Function) -> Function:
        run = eager
        if self._recorder.settings.compiled_code == "compare" and can_compare():
            run = self._comparisons.around(eager, compiled, user_line(sys._getframe()))

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            with self._libraries.standing_in(compile_it):
                return run(*args, **kwargs)

        return stand_in if isinstance(eager, nn.Module) else functools.wraps(eager)(stand_in)


def _keep_probe_uncompiled() -> None:
    """Reached eagerly after a graph break, a patch must run rather than be compiled away."""
    skip_code = torch_api.skip_code()
    if not torch_api.COMPILED.is_on:
        return
    skip_code(torch.compile.__code__)  # all the patches share one code object
    skip_code(OperationMode.__torch_function__.__code__)
    if torch_api.format_stack:
        skip_code(getattr(*torch_api.format_stack).__code__)


def _is_for_torch_itself() -> bool:
    """Higher-order operators, such as cond, compile themselves and cannot run otherwise."""
    caller = sys._getframe(3).f_globals.get("__name__", "")
    return bool(caller.startswith(("torch._higher_order_ops", "torch.nn.attention")))
