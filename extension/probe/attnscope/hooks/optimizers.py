"""Tells the step counter what optimizers and loss scalers do."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from attnscope.base.locations import user_line
from attnscope.base.patching import Function
from attnscope.recording.recorder import Recorder
from attnscope.torch_api.wrapping import wrap, wrapped
from attnscope.tracing.mode import OperationMode


def _as_hook(run: Function) -> Function:
    """A compiled optimizer traces its hooks, or calls them between its graphs."""
    return wrapped(lambda *_: None, lambda _, *args: run(*args))


def patch_optimizers(recorder: Recorder, mode: OperationMode) -> list[RemovableHandle]:
    steps = recorder.steps

    def on_creation(original: Function, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        steps.note_optimizer(optimizer)
        return original(optimizer, *args, **kwargs)

    def before_step(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        steps.note_optimizer(optimizer)  # one that was unpickled or copied
        steps.before_optimizer(
            optimizer, has_closure=any(map(callable, (*args[1:], *kwargs.values())))
        )

    def after_step(*_: object) -> None:
        if steps.is_deep:
            recorder.tracer.writes.note_optimizer(user_line(sys._getframe()))
        steps.after_optimizer()
        mode.remove_if_unwanted()

    def on_zero_grad(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.before_zero_grad()
        result = original(*args, **kwargs)
        steps.after_zero_grad()
        return result

    def on_scale(original: Function, scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(scaler, *args, **kwargs)
        if scaler.is_enabled():
            steps.after_scaling(scaler)
        return result

    def on_scaled_step(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        steps.after_scaled_step()
        return result

    wrap(Optimizer, "__init__", on_creation)
    wrap(Optimizer, "zero_grad", on_zero_grad)
    wrap(torch.nn.Module, "zero_grad", on_zero_grad)
    wrap(torch.amp.GradScaler, "scale", on_scale)
    wrap(torch.amp.GradScaler, "step", on_scaled_step)
    return [
        register_optimizer_step_pre_hook(_as_hook(before_step)),
        register_optimizer_step_post_hook(_as_hook(after_step)),
    ]
