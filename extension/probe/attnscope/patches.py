"""Every change that the probe makes to PyTorch."""

from __future__ import annotations

import atexit
import functools
import inspect
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.fx.traceback
import torch.jit._builtins
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.optim.optimizer import register_optimizer_step_post_hook

from attnscope import node_lines
from attnscope.attention import AttentionCalls
from attnscope.backward import BackwardPasses
from attnscope.following.mode import OperationMode
from attnscope.imports import after_import
from attnscope.locations import user_line
from attnscope.log import EventLog
from attnscope.observer import Observer
from attnscope.readers import flex, sdpa, xformers
from attnscope.readers.kernel import Kernels
from attnscope.recorder import Recorder
from attnscope.request import Request
from attnscope.steps import Steps

OLDEST_TORCH = (2, 5)

Function = Callable[..., Any]


def attach(log: EventLog, step_limit: int | None) -> None:
    if torch.__version__ < OLDEST_TORCH:  # type: ignore[operator]
        log.write("torch", version=str(torch.__version__), unsupported=True)
        sys.exit(1)
    recorder = Recorder(log, step_limit)
    passes = BackwardPasses(recorder)
    calls = AttentionCalls(recorder, passes)
    kernels = Kernels(recorder, calls)
    mode = OperationMode(Observer(recorder, calls, kernels))
    libraries = _Libraries(recorder.steps, calls, mode)
    node_lines.install()
    libraries.patch()
    _patch_functions(recorder.steps, kernels)
    _patch_backward(recorder.steps, passes, mode)
    _patch_optimizers(recorder)
    _patch_compilers(recorder, libraries)
    _patch_fast_path(mode)
    atexit.register(recorder.catch_up)
    mode.__enter__()


def _wrap(owner: object, name: str, around: Function) -> Function:
    """Replaces `owner.name` by `around(original, ...)`, except while PyTorch traces it."""
    patched = _wrapped(getattr(owner, name), around)
    setattr(owner, name, patched)
    return patched


def _wrapped(original: Function, around: Function) -> Function:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            return original(*args, **kwargs)
        # After a graph break, Dynamo would try to compile the probe's own frames.
        compiler = set_eval_frame(None)
        try:
            return around(original, *args, **kwargs)
        finally:
            set_eval_frame(compiler)

    return patched


class _Libraries:
    """Attention that is one call of a function."""

    def __init__(self, steps: Steps, calls: AttentionCalls, mode: OperationMode) -> None:
        self._steps, self._calls, self._mode = steps, calls, mode
        self._flex: Function | None = None

    @property
    def inside_call(self) -> bool:
        return self._calls.inside_call

    def _recording(self, name: str, read: Callable[..., Request | None]) -> Function:
        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._steps.exit_if_stopped()
            with self._mode.lifted():
                return self._calls.run(
                    name,
                    lambda: read(args, kwargs),
                    sys._getframe(),
                    lambda: original(*args, **kwargs),
                )

        return around

    def patch(self) -> None:
        # Tensor subclasses recognise the function by identity, some under each of its two names.
        patched = _wrap(torch._C._nn, sdpa.NAME, self._recording(sdpa.NAME, sdpa.read))
        torch.nn.functional.scaled_dot_product_attention = patched
        torch.jit._builtins._register_builtin(patched, "aten::scaled_dot_product_attention")
        after_import("torch.nn.attention.flex_attention", self._patch_flex)
        after_import("xformers.ops.fmha", self._patch_xformers)

    def _patch_flex(self, module: ModuleType) -> None:
        read = functools.partial(flex.read, is_compiled=False)
        self._flex = _wrap(module, flex.NAME, self._recording(flex.NAME, read))

    def _patch_xformers(self, module: ModuleType) -> None:
        if hasattr(module, xformers.NAME):
            _wrap(module, xformers.NAME, self._recording(xformers.NAME, xformers.read))

    def compiled_flex(
        self, target: object, compile_it: Callable[[Function], Function]
    ) -> Function | None:
        """Compiled on its own, as it usually is, the call can be recorded from outside."""
        if self._flex is None or target is not self._flex:
            return None
        read = functools.partial(flex.read, is_compiled=True)
        compiled = compile_it(self._flex.__wrapped__)  # type: ignore[attr-defined]
        return _wrapped(compiled, self._recording(flex.NAME, read))


def _patch_functions(steps: Steps, kernels: Kernels) -> None:
    unbound = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        return unbound.__get__(None, function)(*args, **kwargs)

    def around(original: Function, function: type, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or function.__module__.startswith("torch."):
            return original(function, *args, **kwargs)
        steps.exit_if_stopped()
        return kernels.run(function, functools.partial(original, function), args, sys._getframe())

    torch.autograd.Function.apply = classmethod(_wrapped(apply, around))  # type: ignore[assignment,method-assign]


def _patch_backward(steps: Steps, passes: BackwardPasses, mode: OperationMode) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.exit_if_stopped()
        outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        with mode.lifted():
            return passes.run(outputs, lambda: original(*args, **kwargs))

    def in_engine(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with mode.restored():
            return original(*args, **kwargs)

    _wrap(torch.autograd, "backward", around)
    _wrap(torch.autograd, "grad", around)
    _wrap(torch.autograd, "_engine_run_backward", in_engine)


def _patch_fast_path(mode: OperationMode) -> None:
    """The Transformer layers leave their fused evaluation path under any mode, so ours is hidden."""

    def around(original: Function, /, *args: Any) -> Any:
        with mode.lifted():
            return original(*args)

    patched = _wrap(torch.overrides, "has_torch_function", around)
    torch.jit._builtins._register_builtin(patched, "aten::has_torch_function")


def _patch_optimizers(recorder: Recorder) -> None:
    steps = recorder.steps

    def on_creation(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.has_optimizer = True
        return original(*args, **kwargs)

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
        recorder.follower.writes.note_optimizer(user_line(sys._getframe()))
        gradients = (p.grad for group in optimizer.param_groups for p in group["params"])
        steps.after_optimizer(
            lambda: all(g.sum(dtype=torch.float32).isfinite() for g in gradients if g is not None)
        )

    def on_zero_grad(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        steps.after_zero_grad()
        return result

    def on_scale(original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        if scaler.is_enabled() and math.isfinite(scale := scaler.get_scale()):
            steps.loss_scale = scale
        return original(scaler, *args, **kwargs)

    def on_scaled_step(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        # The step is still open only if the scaler never called the optimizer.
        steps.end_step(skipped=True)
        return result

    _wrap(torch.optim.Optimizer, "__init__", on_creation)
    register_optimizer_step_post_hook(after_step)
    _wrap(torch.optim.Optimizer, "zero_grad", on_zero_grad)
    _wrap(torch.nn.Module, "zero_grad", on_zero_grad)
    _wrap(torch.amp.GradScaler, "scale", on_scale)
    _wrap(torch.amp.GradScaler, "step", on_scaled_step)


def _patch_compilers(recorder: Recorder, libraries: _Libraries) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.eval_frame import skip_code

        # Reached eagerly after a graph break, a patch must run rather than be compiled away.
        # All the patches share one code object.
        skip_code(torch.compile.__code__)
        skip_code(torch.fx.traceback.format_stack.__code__)
        skip_code(OperationMode.__torch_function__.__code__)
        if args and (
            flex_call := libraries.compiled_flex(
                args[0], lambda f: original(f, *args[1:], **kwargs)
            )
        ):
            return flex_call
        if not libraries.inside_call:  # eager flex_attention compiles itself
            recorder.write_once("compiled")
        return original(*args, **kwargs)

    _wrap(torch, "compile", around)
