"""Keeps autocast and loss scaling on, where PyTorch would warn and train in float32."""

from __future__ import annotations

import functools
from typing import Any

import torch

from attnscope.base.patching import Function
from attnscope.on_cpu.patching import Arguments, Note, rewrite
from attnscope.on_cpu.requests import is_gpu
from attnscope.torch_api import internals


def redirect(note: Note) -> None:
    def autocast(arguments: Arguments) -> None:
        device = arguments["device_type"]
        if is_gpu(device) and arguments["enabled"]:
            note("autocast")
        # Scripts pass `tensor.device.type`, which is now "cpu", so "cpu" is treated as "cuda".
        if is_gpu(device) or device == "cpu":
            arguments["device_type"] = "cpu"
            arguments["dtype"] = arguments["dtype"] or torch.get_autocast_dtype("cuda")

    def scaler(arguments: Arguments) -> None:
        if is_gpu(arguments["device"] or "cuda"):
            arguments["device"] = "cpu"
            if arguments["enabled"]:
                note("grad-scaler")

    def custom_forward(arguments: Arguments) -> None:
        if is_gpu(arguments["device_type"]):
            arguments["device_type"] = "cpu"

    rewrite(torch.autocast, "__init__", autocast)
    rewrite(torch.amp.GradScaler, "__init__", scaler)
    rewrite(torch.amp, "custom_fwd", custom_forward)
    _mirror_state()


def _mirror_state() -> None:
    """Sets CUDA's autocast state too. It affects no tensor, but libraries query it."""
    enter: Function = torch.autocast.__enter__
    leave: Function = torch.autocast.__exit__

    @functools.wraps(enter)
    def entering(self: Any) -> Any:
        if self.device == "cpu":
            self._cuda_before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
            _set_cuda(getattr(self, internals.AUTOCAST_ENABLED), self.fast_dtype)
        return enter(self)

    @functools.wraps(leave)
    def leaving(self: Any, *exception: Any) -> Any:
        if self.device == "cpu":
            _set_cuda(*self._cuda_before)
        return leave(self, *exception)

    torch.autocast.__enter__ = entering  # type: ignore[method-assign]
    torch.autocast.__exit__ = leaving  # type: ignore[method-assign, assignment]


def _set_cuda(enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cuda", enabled)
    torch.set_autocast_dtype("cuda", dtype)
