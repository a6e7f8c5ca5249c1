"""Tells the step counter what optimizers and loss scalers do."""

from __future__ import annotations

import gc
import sys
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from attnscope.following.mode import OperationMode
from attnscope.locations import user_line
from attnscope.recorder import Recorder
from attnscope.wrapping import Function, is_capturing, wrap


def has_optimizer_already() -> bool:
    return any(issubclass(type(each), Optimizer) for each in gc.get_objects())


def patch_optimizers(recorder: Recorder, mode: OperationMode) -> list[RemovableHandle]:
    steps = recorder.steps

    def on_creation(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        steps.has_optimizer = True
        return original(*args, **kwargs)

    def before_step(optimizer: Optimizer, *_: object) -> None:
        if not (torch.compiler.is_compiling() or is_capturing()):
            steps.before_optimizer(optimizer)

    def after_step(optimizer: Optimizer, *_: object) -> None:
        if torch.compiler.is_compiling() or is_capturing():
            return
        if steps.is_deep:
            recorder.follower.writes.note_optimizer(user_line(sys._getframe()))
        steps.after_optimizer(optimizer)
        mode.leave_if_unwanted()

    def on_zero_grad(original: Function, /, *args: Any, **kwargs: Any) -> Any:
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
        register_optimizer_step_pre_hook(before_step),
        register_optimizer_step_post_hook(after_step),
    ]
