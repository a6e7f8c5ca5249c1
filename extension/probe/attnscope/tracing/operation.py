"""One call of a PyTorch function by the script."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

from torch import Tensor

from attnscope.base.locations import Line, user_line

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
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], operator: Any = None
    ) -> None:
        # Where it is called as one of `torch.ops`, as custom operators are.
        self.operator = operator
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

    @property
    def is_factory(self) -> bool:
        return self.name.startswith(_FACTORIES)

    @cached_property
    def line(self) -> Line | None:
        """Valid only if first asked for during the call."""
        return user_line(sys._getframe())
