"""The function mode through which the probe sees every tensor operation of the main thread."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.overrides import TorchFunctionMode

from attnscope.following.operation import Operation
from attnscope.nested import is_jagged_type
from attnscope.wrapping import Function, is_capturing

Observer = Callable[[Operation, Callable[[], Any]], Any]

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_VIEW_PROPERTIES = {"T", "mT", "H", "mH", "data"}
_UNOBSERVED = {
    *("size", "dim", "numel", "stride", "item", "tolist", "is_floating_point", "is_contiguous"),
    *("backward", "grad", "_set_grad_enabled", "__set__", "__len__", "__bool__", "__hash__"),
}


class OperationMode(TorchFunctionMode):
    def __init__(self, observe: Observer) -> None:
        super().__init__()
        self._observe = observe
        self.is_wanted = True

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
            or torch._C._is_tracing()
            or is_capturing()
            or sys._getframe(1).f_globals.get("__package__") == "torch.optim"
        ):
            return func(*args, **named)
        compiler = set_eval_frame(None)
        try:
            if name == "multi_head_attention_forward":
                with self:
                    return _without_dispatch(func)(*args, **named)
            return self._observe(Operation(name, args, named), lambda: func(*args, **named))
        finally:
            set_eval_frame(compiler)

    def leave_if_unwanted(self) -> None:
        """Only where the script itself is the caller can it come off the stack for good."""
        if not self.is_wanted and torch.overrides._get_current_function_mode() is self:
            torch.overrides._pop_mode()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Takes the mode off the stack, if it is on top."""
        if torch.overrides._get_current_function_mode() is self:
            with torch.overrides._pop_mode_temporarily():
                yield
        else:
            yield

    @contextmanager
    def restored(self) -> Iterator[None]:
        """For code that runs inside an observed call, such as a checkpoint inside backward."""
        if self in torch.overrides._get_current_function_mode_stack():
            yield
        else:
            with self:
                yield


def _without_dispatch(function: Function) -> Function:
    """A copy that runs its body under a mode, where the original would hand the mode its call."""
    names = {**function.__globals__, "has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
