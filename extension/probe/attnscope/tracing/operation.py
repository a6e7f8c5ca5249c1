"""One call of a PyTorch function by the script."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

from torch import Tensor

from attnscope import torch_api
from attnscope.base.locations import Line, user_line
from attnscope.base.patching import Function

PRODUCTS = {"matmul", "bmm", "mm", "mv", "baddbmm", "einsum"}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "view_as", "reshape_as", "ravel"}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
# These take no more than a shape or a dtype from their tensor.
_FACTORIES = ("new_", "zeros_like", "ones_like", "full_like", "empty_like", "rand", "new")
_FIRST_ARGUMENTS = ("condition", "input", "tensors")
_SYNONYMS = {
    "multiply": "mul",
    "rmul": "mul",
    "radd": "add",
    "subtract": "sub",
    "divide": "div",
    "truediv": "div",
    "true_divide": "div",
    "rtruediv": "rdiv",
    "clip": "clamp",
}


class Operation:
    def __init__(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], function: Function
    ) -> None:
        self.function, self.full_name = function, name
        bare = name.strip("_")
        self.name = _SYNONYMS.get(bare, bare)
        if not args and (first := next((n for n in _FIRST_ARGUMENTS if n in kwargs), None)):
            args, kwargs = (kwargs[first],), {n: v for n, v in kwargs.items() if n != first}
        self.args = args
        self.kwargs = kwargs
        self.may_write = (
            (name[-1] == "_" and name[0] != "_")
            or bare in ("setitem", "iand", "ior", "ixor", "ipow")
            or kwargs.get("inplace") is True
            or kwargs.get("out") is not None
        )
        self.tensors: list[Tensor] = []
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                self.tensors.append(value)
            elif type(value) in (list, tuple) and value and isinstance(value[0], Tensor):
                self.tensors += [each for each in value if isinstance(each, Tensor)]

    def argument(self, position: int, *names: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    def with_arguments(self, *args: Any, **kwargs: Any) -> Operation:
        return Operation(self.full_name, args, kwargs, self.function)

    def with_argument(self, position: int, name: str, value: Any) -> Operation:
        if position >= len(self.args):
            return self.with_arguments(*self.args, **{**self.kwargs, name: value})
        args = (*self.args[:position], value, *self.args[position + 1 :])
        return self.with_arguments(*args, **self.kwargs)

    @property
    def operator(self) -> Any:
        """Where it is called as one of `torch.ops`, as custom operators are."""
        return self.function if torch_api.is_operator(self.function) else None

    @property
    def written(self) -> Tensor | None:
        """The tensor that it changes in place."""
        if not (self.may_write and self.tensors):
            return None
        out = self.kwargs.get("out")
        return out if isinstance(out, Tensor) else self.tensors[0]

    @property
    def is_factory(self) -> bool:
        return self.name.startswith(_FACTORIES)

    @cached_property
    def line(self) -> Line | None:
        """Valid only if first asked for during the call."""
        return user_line(sys._getframe())
