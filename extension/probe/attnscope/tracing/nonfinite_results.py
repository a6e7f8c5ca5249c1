"""The operation that first made a NaN or Inf in the forward pass, inside autograd or not."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.tensors.access import dtype_name, has_values
from attnscope.tensors.table import TensorTable
from attnscope.tracing.operation import Operation

# Only these have a limited domain or range. Checking every result would double the work.
_RISKY = {
    *("div", "rdiv", "reciprocal", "sqrt", "rsqrt", "pow", "rpow", "exp", "expm1", "normalize"),
    *("log", "log2", "log10", "log1p", "logit", "acos", "asin", "atanh", "acosh"),
    *("std", "var", "mean", "softmax", "log_softmax", "empty", "empty_like", "new_empty"),
}


def _range(tensor: Tensor) -> tuple[float, float]:
    low, high = torch.aminmax(tensor.detach())
    return float(low), float(high)


class NonfiniteResults(TensorTable[Json]):
    def first_among(self, tensors: list[Tensor]) -> Json | None:
        for tensor in tensors:
            if origin := self.get(tensor):
                return origin
        return None

    def note(self, op: Operation, result: Tensor) -> None:
        inherited = None if op.is_factory else self.first_among(op.tensors)
        if not (inherited or self._is_risky(op, result)) or not has_values(result):
            return
        low, high = _range(result)
        if math.isfinite(low) and math.isfinite(high):
            self.discard(result)
            return
        # Masks use -inf on purpose, so the operation that later turns it into NaN is blamed.
        is_hiding = high < math.inf and op.name != "log"
        if inherited is not None:
            self.set(result, inherited)
        elif not is_hiding and not self._came_with_operands(op, result):
            origin = {
                "kind": "birth",
                "operation": op.name.removeprefix("r") if op.name in ("rdiv", "rpow") else op.name,
                "custom": False,
                "value": "nan" if math.isnan(high) else "inf",
                "dtype": dtype_name(result),
                "location": describe_line(op.line),
            }
            self.set(result, present(origin))

    @staticmethod
    def _is_risky(op: Operation, result: Tensor) -> bool:
        if op.name in _RISKY:
            return True
        if op.name == "mul":
            is_infinite = any(isinstance(each, float) and math.isinf(each) for each in op.args)
            return is_infinite or not result.requires_grad or result.dtype == torch.float16
        return result.dtype == torch.float16 and op.name in ("linear", "to", "half", "add")

    @staticmethod
    def _came_with_operands(op: Operation, result: Tensor) -> bool:
        operands = (t for t in op.tensors if has_values(t))
        return any(t is result or not _range(t)[1] < math.inf for t in operands)
