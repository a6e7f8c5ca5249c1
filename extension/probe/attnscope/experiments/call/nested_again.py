"""Nests a call's items again from lists, to see whether the script's nesting was the fault."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.experiments.trials import MAX_SCORES, attempt, gradients_of
from attnscope.tensors.access import in_float64

_MAX_ITEMS_TRIED = 16


def try_nested_again(
    tensors: dict[str, Tensor], packings: dict[str, Json], scale: float, causal: bool
) -> list[Json]:
    """Compares the gradients with those of dense attention on each item."""
    q, k, v = (_items(tensors[role], packings[role]) for role in "qkv")
    if sum(math.prod(a.shape[:-1]) * b.size(-2) for a, b in zip(q, k)) > MAX_SCORES:
        return []
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention, scale=scale, is_causal=causal
    )

    def nest(items: list[Tensor]) -> Tensor:
        if packings["q"]["kind"] == "strided":
            return torch.nested.as_nested_tensor(items)
        rows_first = [item.transpose(0, -2) for item in items]
        return torch.nested.as_nested_tensor(rows_first, layout=torch.jagged).transpose(1, -2)

    def compare() -> Json:
        leaves = [*q, *k, *v]
        nested = gradients_of(attend(nest(q), nest(k), nest(v)).unbind(), leaves)
        dense = gradients_of([attend(*item) for item in zip(q, k, v)], leaves)
        ours, right = (
            torch.cat([in_float64(g.flatten()) for g in each]) for each in (nested, dense)
        )
        error = float((ours - right).norm() / right.norm())
        return {"error": error} if math.isfinite(error) else {"nonfinite": True}

    return [attempt("rebuilt-from-list", compare)]


def _items(tensor: Any, packing: Json) -> list[Tensor]:
    """The items as leaf tensors, in (..., sequence, dim) order."""
    with torch.no_grad():
        if packing["kind"] == "strided":
            items = list(tensor.unbind())
        else:
            spans = zip(packing["starts"], packing["sizes"])
            items = [
                torch_api.jagged_values(tensor).narrow(-2, start, size) for start, size in spans
            ]
        return [item.clone().requires_grad_() for item in items[:_MAX_ITEMS_TRIED]]
