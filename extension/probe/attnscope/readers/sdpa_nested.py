"""`F.scaled_dot_product_attention` on nested tensors, as one packed sequence."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, Unreadable, sources_of
from attnscope.base.fields import Json
from attnscope.experiments.call.nested_again import try_nested_again
from attnscope.tensors.access import SAFETENSORS_DTYPES
from attnscope.tensors.nested import condition_of, has_items, is_jagged_type, items_of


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


def pack(call: AttentionCall, tensors: dict[str, Tensor]) -> None:
    packings = {role: items_of(tensor).describe() for role, tensor in tensors.items()}
    query, key = (_offsets(packings[role]) for role in "qk")
    call.sources = sources_of(tensors, _arrange)
    call.arrange_out = _arrange
    call.facts["variant"] = {"packing": {"queryOffsets": query, "keyOffsets": key}}
    call.novelty = tuple(map(condition_of, packings.values()))
    if not any("outside" in condition for condition in call.novelty):
        call.retry = partial(try_nested_again, tensors, packings, call.scale, call.causal)


def _offsets(packing: Json) -> list[int]:
    if packing["kind"] == "strided":
        return [0, *itertools.accumulate(packing["lengths"])]
    return [*packing["starts"], packing["starts"][-1] + packing["sizes"][-1]]
