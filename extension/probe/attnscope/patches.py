"""Every change that the probe makes to PyTorch."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.fx.traceback
import torch.jit._builtins
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.optim.optimizer import register_optimizer_step_post_hook

from attnscope import node_lines
from attnscope.attention import AttentionCalls
from attnscope.backward import BackwardPasses
from attnscope.log import EventLog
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
    node_lines.install()
    _patch_attention(recorder.steps, AttentionCalls(recorder, passes))
    _patch_backward(recorder.steps, passes)
    _patch_optimizers(recorder.steps)
    _patch_compilers(recorder)


def _wrap(owner: object, name: str, around: Function) -> Function:
    """Replaces `owner.name` by `around(original, ...)`, except while PyTorch traces it."""
    original = getattr(owner, name)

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

    setattr(owner, name, patched)
    return patched


def _patch_attention(steps: Steps, calls: AttentionCalls) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.exit_if_stopped()
        with torch._C.DisableTorchFunction():
            request = Request.parse(args, kwargs)
        if request is None:
            return original(*args, **kwargs)
        return calls.run(request, sys._getframe(), lambda: original(*args, **kwargs))

    # Tensor subclasses recognise the function by identity, some under each of its two names.
    patched = _wrap(torch._C._nn, "scaled_dot_product_attention", around)
    torch.nn.functional.scaled_dot_product_attention = patched
    torch.jit._builtins._register_builtin(patched, "aten::scaled_dot_product_attention")


def _patch_backward(steps: Steps, passes: BackwardPasses) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.exit_if_stopped()
        outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        return passes.run(outputs, lambda: original(*args, **kwargs))

    _wrap(torch.autograd, "backward", around)
    _wrap(torch.autograd, "grad", around)


def _patch_optimizers(steps: Steps) -> None:
    def on_creation(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.has_optimizer = True
        return original(*args, **kwargs)

    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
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


def _patch_compilers(recorder: Recorder) -> None:
    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.eval_frame import skip_code

        recorder.write_once("compiled")
        # Reached eagerly after a graph break, a patch must run rather than be compiled away.
        # All the patches share one code object.
        skip_code(torch.compile.__code__)
        skip_code(torch.fx.traceback.format_stack.__code__)
        return original(*args, **kwargs)

    _wrap(torch, "compile", around)
