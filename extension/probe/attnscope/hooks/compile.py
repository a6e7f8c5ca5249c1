"""Patches `torch.compile`, to keep the compiled code or to run the eager code in its place."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from attnscope import torch_api
from attnscope.base.locations import Line, describe_line, user_line
from attnscope.base.patching import Function
from attnscope.experiments.model.compiled import can_compare, compare_compiled
from attnscope.readers.context import ReaderContext
from attnscope.readers.flex.tiles import describe_compilation
from attnscope.torch_api import internals
from attnscope.torch_api.wrapping import wrap, wrapped
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.mode import OperationMode

_CALLS_COMPARED = 2


class CompileHook:
    def __init__(
        self, context: ReaderContext, mode: OperationMode, on_compiled_code: Callable[[], None]
    ) -> None:
        self._recorder, self._runner, self._mode = context.recorder, context.runner, mode
        self._listeners, self._on_compiled_code = context.compile_listeners, on_compiled_code

    def patch(self) -> None:
        wrap(torch, "compile", self._around)

    def _around(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        _keep_probe_uncompiled()
        target = args[0] if args else kwargs.pop("model", None)
        # With no target it is a decorator, which comes back here with one.
        if target is None or kwargs.get("disable") or _is_for_torch_itself():
            return original(target, **kwargs)
        if this_thread.is_inside_call:  # eager flex_attention compiles itself
            return original(target, **kwargs)
        compile_it = functools.partial(original, **kwargs)
        for listener in self._listeners:
            if replacement := listener.compiled(target, kwargs, compile_it):
                return replacement
        runs_eagerly = self._recorder.settings.compiled_code != "keep"
        inductor = describe_compilation(kwargs)
        self._recorder.write_once("compiled", inductor=inductor, standIn=runs_eagerly or None)
        compiled = original(target, **kwargs)
        # A module keeps its wrapper, and so its `_orig_mod` and the keys of its state.
        is_module = isinstance(compiled, nn.Module)
        run = compiled.forward if is_module else compiled
        if runs_eagerly:
            run = self._eager_in_place_of(run, target, compile_it)
        else:
            self._on_compiled_code()
            run = wrapped(run, self._without_mode)
        if is_module:
            compiled.forward = run
        return compiled if is_module else run

    def _without_mode(self, compiled: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo cannot trace every operation under a mode, and recompiles without it."""
        with self._mode.suspended():
            return compiled(*args, **kwargs)

    def _eager_in_place_of(
        self, compiled: Function, eager: Function, compile_it: Function
    ) -> Function:
        run = eager
        if self._recorder.settings.compiled_code == "compare" and can_compare():
            run = self._comparing(eager, compiled, user_line(sys._getframe()))

        def run_eagerly(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                for listener in self._listeners:
                    stack.enter_context(listener.running_eagerly(compile_it))
                return run(*args, **kwargs)

        return run_eagerly if isinstance(eager, nn.Module) else functools.wraps(eager)(run_eagerly)

    def _comparing(self, eager: Function, compiled: Function, line: Line | None) -> Function:
        """The script gets the eager result."""
        name, count = getattr(eager, "__name__", type(eager).__name__), 0

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal count
            if count < _CALLS_COMPARED and torch.is_grad_enabled() and not self._runner.is_running:
                count += 1
                # First, so that no buffer changes between the script's forward and its backward.
                found = compare_compiled(self._runner, eager, compiled, args, kwargs)
                where, step = describe_line(line), self._recorder.steps.current
                self._recorder.log.write("compared", name=name, location=where, step=step, **found)
            return eager(*args, **kwargs)

        return run


def _keep_probe_uncompiled() -> None:
    """After a graph break, Dynamo would otherwise compile the probe's wrappers."""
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
    return bool(caller.startswith(internals.SELF_COMPILING))
