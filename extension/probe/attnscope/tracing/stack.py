"""What the Python stack says of a call: its modules, its checkpoint, and who made it."""

from __future__ import annotations

from itertools import takewhile
from types import FrameType

import torch
from torch import nn

from attnscope import torch_api
from attnscope.base.frames import outward
from attnscope.torch_api import internals


def module_of(frame: FrameType) -> nn.Module | None:
    if frame.f_code.co_varnames[:1] != ("self",):
        return None
    owner = frame.f_locals.get("self")
    return owner if isinstance(owner, nn.Module) else None


def forward_frames(caller: FrameType) -> list[FrameType]:
    """The frames up to any backward(). A checkpoint's recompute is called from there."""
    return list(takewhile(lambda frame: not _starts_backward(frame), outward(caller)))


def evaluation_mode(caller: FrameType) -> str | None:
    """'own' if the innermost module is in eval mode, 'missed' if eval() could not reach it."""
    modules = [module for module in map(module_of, forward_frames(caller)) if module is not None]
    if not modules or not modules[0].training:
        return "own" if modules else None
    outer = next((module for module in modules if not module.training), None)
    # A module that the outer one holds was put back in training on purpose, as for MC dropout.
    return "missed" if outer is not None and modules[0] not in outer.modules() else None


def checkpoint_phase(caller: FrameType) -> str | None:
    """'forward' or 'recompute' inside a non-reentrant checkpoint."""
    # A checkpoint sets these hooks, and checking for them is cheaper than walking the stack.
    if torch_api.saved_tensors_hooks is not None and torch_api.saved_tensors_hooks(True) is None:
        return None
    for frame in outward(caller):
        if _starts_backward(frame):
            break
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            if frame.f_code.co_name == internals.CHECKPOINT_RECOMPUTE:
                return "recompute"
            if frame.f_code.co_name == "checkpoint" and torch.is_grad_enabled():
                return "forward"
    return None


def _starts_backward(frame: FrameType) -> bool:
    return frame.f_code.co_name == internals.RUN_BACKWARD
