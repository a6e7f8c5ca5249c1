"""Attaches the probe to PyTorch."""

from __future__ import annotations

import atexit
import functools
import inspect
import math
import sys
from typing import Any

import torch
import torch.fx.traceback
import torch.jit._builtins
from torch.optim.optimizer import register_optimizer_step_post_hook

from attnscope import node_lines
from attnscope.attention import AttentionCalls
from attnscope.backward import BackwardPasses
from attnscope.following.mode import OperationMode
from attnscope.following.table import TensorTable
from attnscope.libraries import Libraries
from attnscope.locations import user_line
from attnscope.log import EventLog
from attnscope.observer import Observer
from attnscope.readers.flex_form import describe_compilation
from attnscope.readers.kernel import Kernels
from attnscope.recorder import Recorder
from attnscope.steps import Steps
from attnscope.triton_kernels import TritonKernels
from attnscope.wrapping import Function, wrap, wrapped

OLDEST_TORCH = (2, 5)


def attach(log: EventLog, step_limit: int | None) -> None:
    if torch.__version__ < OLDEST_TORCH:  # type: ignore[operator]
        log.write("torch", version=str(torch.__version__), unsupported=True)
        sys.exit(1)
    recorder = Recorder(log, step_limit)
    passes = BackwardPasses(recorder)
    calls = AttentionCalls(recorder, passes)
    kernels = Kernels(recorder, calls)
    mode = OperationMode(Observer(recorder, calls, kernels))
    libraries = Libraries(recorder.steps, calls, mode)
    node_lines.install()
    libraries.patch()
    TritonKernels(recorder).patch()
    _patch_functions(recorder.steps, kernels)
    _patch_backward(recorder.steps, passes, mode)
    _patch_optimizers(recorder)
    _patch_compilers(recorder, libraries)
    _patch_fast_path(mode)
    _patch_swapping()
    atexit.register(recorder.catch_up)
    torch.overrides._push_mode(mode)


def _patch_functions(steps: Steps, kernels: Kernels) -> None:
    unbound = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        return unbound.__get__(None, function)(*args, **kwargs)

    def around(original: Function, function: type, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or function.__module__.startswith("torch."):
            return original(function, *args, **kwargs)
        steps.exit_if_stopped()
        return kernels.run(function, functools.partial(original, function), args, sys._getframe())

    torch.autograd.Function.apply = classmethod(wrapped(apply, around))  # type: ignore


def _is_being_traced() -> bool:
    """As when eager flex_attention makes a graph of its score_mod's backward."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _patch_backward(steps: Steps, passes: BackwardPasses, mode: OperationMode) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if _is_being_traced():
            return original(*args, **kwargs)
        steps.exit_if_stopped()
        outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        with mode.lifted():
            return passes.run(outputs, lambda: original(*args, **kwargs))

    def in_engine(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with mode.restored():
            return original(*args, **kwargs)

    wrap(torch.autograd, "backward", around)
    wrap(torch.autograd, "grad", around)
    wrap(torch.autograd, "_engine_run_backward", in_engine)


def _patch_fast_path(mode: OperationMode) -> None:
    """Transformer layers leave their fused evaluation path under any mode, so ours is hidden."""

    def around(original: Function, /, *args: Any) -> Any:
        with mode.lifted():
            return original(*args)

    patched = wrap(torch.overrides, "has_torch_function", around)
    torch.jit._builtins._register_builtin(patched, "aten::has_torch_function")


def _patch_swapping() -> None:
    """PyTorch refuses to swap a tensor to which there is a weak reference."""

    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for tensor in (*args, *kwargs.values()):
            TensorTable.forget(tensor)
        return original(*args, **kwargs)

    wrap(torch.utils, "swap_tensors", around)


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

    wrap(torch.optim.Optimizer, "__init__", on_creation)
    register_optimizer_step_post_hook(after_step)
    wrap(torch.optim.Optimizer, "zero_grad", on_zero_grad)
    wrap(torch.nn.Module, "zero_grad", on_zero_grad)
    wrap(torch.amp.GradScaler, "scale", on_scale)
    wrap(torch.amp.GradScaler, "step", on_scaled_step)


def _patch_compilers(recorder: Recorder, libraries: Libraries) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.eval_frame import skip_code

        # Reached eagerly after a graph break, a patch must run rather than be compiled away.
        # All the patches share one code object.
        skip_code(torch.compile.__code__)
        skip_code(torch.fx.traceback.format_stack.__code__)
        skip_code(OperationMode.__torch_function__.__code__)
        if libraries.inside_call:  # eager flex_attention compiles itself
            return original(*args, **kwargs)
        target = args[0] if args else None
        if flex_call := libraries.compiled_flex(target, kwargs, lambda f: original(f, **kwargs)):
            return flex_call
        recorder.write_once("compiled", inductor=describe_compilation(kwargs))
        return original(*args, **kwargs)

    wrap(torch, "compile", around)
