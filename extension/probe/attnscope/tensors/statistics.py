"""A tensor's layout, size and count of NaN and Inf, as events have them."""

from __future__ import annotations

import math
import sys

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.access import dtype_name, without_broadcast


def describe(tensor: Tensor, *, is_mask: bool = False) -> Json:
    described: Json = {
        "dtype": dtype_name(tensor),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "storageOffset": tensor.storage_offset(),
    }
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return described
    values = without_broadcast(tensor) if is_mask else tensor
    low, high = torch.stack(torch.aminmax(values)).tolist()
    if is_mask and high < math.inf:
        return described
    if not (math.isfinite(low) and math.isfinite(high)):
        return {**described, "nonfinite": _count_nonfinite(values, is_mask)}
    largest = max(-low, high)
    return {**described, "largest": largest, "norm": _norm(values, largest)}


def describe_all(tensors: dict[str, Tensor]) -> dict[str, Json]:
    return {
        role: describe(tensor, is_mask=role.startswith(("mask", "term", "sinks")))
        for role, tensor in tensors.items()
    }


def nonfinite_roles(described: dict[str, Json]) -> list[str]:
    return [role for role, facts in described.items() if "nonfinite" in facts]


def _norm(tensor: Tensor, largest: float) -> float:
    wide = torch.promote_types(tensor.dtype, torch.float32)
    if largest == 0 or 1e-12 < largest < 1e12:
        return float(torch.linalg.vector_norm(tensor, dtype=wide))
    # The squares would leave float32's range.
    norm = largest * float(torch.linalg.vector_norm(tensor.cpu().double() / largest))
    return min(norm, sys.float_info.max)


def _count_nonfinite(tensor: Tensor, is_mask: bool) -> Json:
    nan = tensor.isnan()
    infinite = tensor.isposinf() if is_mask else tensor.isinf()  # -inf is how a mask hides a key
    remainder = int((nan | infinite).flatten().byte().argmax())
    first: list[int] = []
    for size in reversed(tensor.shape):
        remainder, index = divmod(remainder, size)
        first.insert(0, index)
    return {"nan": int(nan.sum()), "inf": int(infinite.sum()), "first": first}
