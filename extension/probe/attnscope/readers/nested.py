"""`F.scaled_dot_product_attention` on nested tensors, as one packed sequence."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.log import Json
from attnscope.nested import condition_of, has_items, is_jagged_type, items_of
from attnscope.request import Request, Unreadable, sources_of
from attnscope.storage import SAFETENSORS_DTYPES
from attnscope.trials import MOST_SCORES, attempt, gradients_of

_MOST_ITEMS_TRIED = 16


def require_packable(tensors: dict[str, Tensor]) -> None:
    """Only the sequence may differ from item to item."""
    if "mask" in tensors or not all(map(_is_packable, tensors.values())):
        raise Unreadable("nested" if torch_api.NESTED.is_on else "turned-off")


def _is_packable(tensor: Any) -> bool:
    if not has_items(tensor) or tensor.dtype not in SAFETENSORS_DTYPES:
        return False
    if is_jagged_type(type(tensor)):
        values = torch_api.jagged_values(tensor)
        is_real = (
            not values.is_meta
            and values.numel() > 0
            and torch_api.jagged_offsets(tensor).numel() > 1
        )
        return bool(is_real and torch_api.ragged_axis(tensor) == values.dim() - 1)
    if tensor.dim() < 3 or tensor.numel() == 0:
        return False
    sizes = torch_api.nested_sizes(tensor)
    varies = (sizes != sizes[0]).any(0)
    return int(varies.sum()) == int(varies[-2])


def _arrange(tensor: Tensor) -> Tensor:
    return tensor[None]


def pack(request: Request, tensors: dict[str, Tensor]) -> None:
    packings = {role: items_of(tensor).describe() for role, tensor in tensors.items()}
    query, key = (_offsets(packings[role]) for role in "qk")
    request.sources = sources_of(tensors, _arrange)
    request.arrange_out = _arrange
    request.facts["variant"] = {"packing": {"queryOffsets": query, "keyOffsets": key}}
    request.novelty = tuple(map(condition_of, packings.values()))
    if not any("outside" in condition for condition in request.novelty):
        request.retry = partial(_rebuild, tensors, packings, request.scale, request.causal)


def _offsets(packing: Json) -> list[int]:
    if packing["kind"] == "strided":
        return [0, *itertools.accumulate(packing["lengths"])]
    return [*packing["starts"], packing["starts"][-1] + packing["sizes"][-1]]


def _items(tensor: Any, packing: Json) -> list[Tensor]:
    """As (..., sequence, dim) leaves."""
    with torch.no_grad():
        if packing["kind"] == "strided":
            items = list(tensor.unbind())
        else:
            spans = zip(packing["starts"], packing["sizes"])
            items = [
                torch_api.jagged_values(tensor).narrow(-2, start, size) for start, size in spans
            ]
        return [item.clone().requires_grad_() for item in items[:_MOST_ITEMS_TRIED]]


def _rebuild(
    tensors: dict[str, Tensor], packings: dict[str, Json], scale: float, causal: bool
) -> list[Json]:
    """The same items, nested again from lists, against dense attention on each."""
    q, k, v = (_items(tensors[role], packings[role]) for role in "qkv")
    if sum(math.prod(a.shape[:-1]) * b.size(-2) for a, b in zip(q, k)) > MOST_SCORES:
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
        ours, right = (torch.cat([g.flatten().double() for g in each]) for each in (nested, dense))
        error = float((ours - right).norm() / right.norm())
        return {"error": error} if math.isfinite(error) else {"nonfinite": True}

    return [attempt("rebuilt-from-list", compare)]
