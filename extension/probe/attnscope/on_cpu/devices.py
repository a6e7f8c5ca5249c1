"""Puts on the CPU every tensor that the script asks to have on a GPU."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from attnscope import torch_api
from attnscope.base.imports import after_import
from attnscope.base.patching import Function, patch
from attnscope.on_cpu.patching import Arguments, Note, rewrite
from attnscope.on_cpu.requests import MOVES, for_cpu, is_gpu
from attnscope.torch_api import internals

_TENSOR_TYPES = "Double Float Half BFloat16 Long Int Short Char Byte Bool"


def redirect(note: Note) -> None:
    mode = _DeviceMode(note)
    torch_api.push_mode(mode)
    # A mode is off inside the calls that it handles, and backward is one of those.
    if torch_api.run_backward:
        patch(*torch_api.run_backward, mode.run_under)
    # Each thread has its own mode stack. Subclasses override `run`, but not its caller.
    patch(threading.Thread, "_bootstrap_inner", mode.run_under)
    _hide_from_fast_path(mode)
    after_import(internals.DYNAMO, lambda _: _keep_in_graphs(note))

    def default_to_cpu(arguments: Arguments) -> None:
        if is_gpu(arguments["device"]):
            note("device")
            arguments["device"] = "cpu"

    # The default device's mode is below this one, so this one never sees the device it adds.
    rewrite(torch_api.DeviceContext, "__init__", default_to_cpu)
    for name in _TENSOR_TYPES.split():
        setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))


class _DeviceMode(TorchFunctionMode):
    """Dynamo traces this, so it keeps to plain Python."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note

    def __torch_function__(
        self,
        func: Function,
        subclasses: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        named = kwargs or {}
        if func is torch.device:
            # It stays a CUDA device, since scripts read its type to choose their precision.
            is_index = len(args) == 1 and isinstance(args[0], int)
            return func("cuda", *args) if is_index else func(*args, **named)
        name = getattr(func, "__name__", "")
        moved = for_cpu(name, args, named)
        if moved is None:
            return func(*args, **named)
        if not torch.compiler.is_compiling():
            self._note("device")
        return (torch.Tensor.cpu if name in MOVES else func)(*moved[0], **moved[1])

    def run_under(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Puts this mode below the others for the call, unless it is on the stack already."""
        stack = torch_api.mode_stack()
        if self in stack:
            return function(*args, **kwargs)
        # PyTorch requires the default device's mode to be at the bottom of the stack.
        at = sum(isinstance(mode, torch_api.DeviceContext) for mode in stack)
        _set_stack([*stack[:at], self, *stack[at:]])
        try:
            return function(*args, **kwargs)
        finally:
            _set_stack(stack)


def _set_stack(modes: list[TorchFunctionMode]) -> None:
    for _ in torch_api.mode_stack():
        torch_api.pop_mode()
    for mode in modes:
        torch_api.push_mode(mode)


def _keep_in_graphs(note: Note) -> None:
    """Dynamo traces checkpoints and mask functions with no mode, so nodes are redirected too."""
    tracer, skip_code = torch_api.SubgraphTracer(), torch_api.skip_code()
    if tracer is None or skip_code is None:
        return
    original = tracer.create_proxy

    def create_proxy(
        self: Any, kind: str, target: Any, args: Any, kwargs: Any, *rest: Any, **options: Any
    ) -> Any:
        name = target if kind == "call_method" else getattr(target, "__name__", "")
        if moved := for_cpu(name, args, kwargs):
            note("device")
            args, kwargs = moved
            kind, target = ("call_method", "cpu") if name in MOVES else (kind, target)
        return original(self, kind, target, args, kwargs, *rest, **options)

    tracer.create_proxy = create_proxy
    # After a graph break, Dynamo would compile the mode anew for each operation.
    skip_code(_DeviceMode.__torch_function__.__code__)


def _hide_from_fast_path(mode: _DeviceMode) -> None:
    """Transformer layers leave their fused evaluation path under any mode."""
    original = torch.overrides.has_torch_function

    @functools.wraps(original)
    def has_torch_function(arguments: Any) -> Any:
        if torch.compiler.is_compiling() or torch_api.current_mode() is not mode:
            return original(arguments)
        torch_api.pop_mode()
        try:
            return original(arguments)
        finally:
            torch_api.push_mode(mode)

    torch.overrides.has_torch_function = has_torch_function  # type: ignore[assignment]
    torch_api.register_builtin(has_torch_function, "aten::has_torch_function")
