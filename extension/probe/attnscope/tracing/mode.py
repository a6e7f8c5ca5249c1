"""The function mode through which the probe sees every tensor operation of the main thread."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from attnscope import torch_api
from attnscope.base.patching import Function
from attnscope.tensors.nested import is_jagged_type
from attnscope.torch_api import internals
from attnscope.tracing.operation import Operation

Observer = Callable[[Operation, Callable[[], Any]], Any]

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_VIEW_PROPERTIES = {"T", "mT", "H", "mH", "data"}
_UNOBSERVED = {
    *("size", "dim", "numel", "stride", "item", "tolist", "is_floating_point", "is_contiguous"),
    *("backward", "grad", internals.SET_GRAD_ENABLED, "__set__", "__len__", "__bool__", "__hash__"),
    "untyped_storage",
}


class OperationMode(TorchFunctionMode):
    observe: Observer

    def __init__(self) -> None:
        super().__init__()
        self.is_available = torch_api.OPERATIONS.is_on and torch_api.RECORDING.is_on
        self.is_wanted = self.is_available

    def __torch_function__(
        self,
        func: Function,
        subclasses: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        named = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **named)
        name = getattr(func, "__name__", "__set__")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
            if name not in _VIEW_PROPERTIES:
                return func(*args, **named)
        if (
            name in _UNOBSERVED
            or not all(each in _PLAIN or is_jagged_type(each) for each in subclasses)
            or torch_api.is_jit_tracing()
            or torch_api.is_capturing()
            or sys._getframe(1).f_globals.get("__package__") == "torch.optim"
        ):
            return func(*args, **named)
        compiler = torch_api.set_eval_frame(None)
        try:
            if name == "multi_head_attention_forward":
                with self:
                    return _without_dispatch(func)(*args, **named)
            return self.observe(Operation(name, args, named, func), lambda: func(*args, **named))
        finally:
            torch_api.set_eval_frame(compiler)

    def remove_if_unwanted(self) -> None:
        """Call it only directly from the script's call, or an enclosing call pushes it back."""
        if not self.is_wanted and torch_api.current_mode() is self:
            torch_api.pop_mode()

    def put_back(self) -> None:
        """Undoes `remove_if_unwanted`."""
        self.is_wanted = self.is_available
        if self.is_wanted and self not in torch_api.mode_stack():
            torch_api.push_mode(self)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Takes the mode off the stack, if it is on top."""
        if torch_api.current_mode() is self:
            torch_api.pop_mode()
            try:
                yield
            finally:
                torch_api.push_mode(self)
        else:
            yield

    @contextmanager
    def restored(self) -> Iterator[None]:
        """For code that runs inside an observed call, such as a checkpoint inside backward."""
        if not self.is_available or self in torch_api.mode_stack():
            yield
        else:
            with self:
                yield


def _without_dispatch(function: Function) -> Function:
    """A copy of the function that runs its body under the mode, instead of dispatching to it."""
    names = {**function.__globals__, "has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
