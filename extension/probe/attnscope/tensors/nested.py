"""Nested tensors of both layouts, read through their parts so that no subclass code runs."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.tensors.dtensor import is_dtensor
from attnscope.torch_api import internals

_JAGGED_FIELDS = (
    torch_api.jagged_values,
    torch_api.jagged_offsets,
    torch_api.jagged_lengths,
    torch_api.ragged_axis,
    torch_api.jagged_cache,
)


def is_jagged_type(kind: type) -> bool:
    return kind.__name__ == internals.JAGGED_TENSOR and kind.__module__.startswith("torch.nested")


def is_nested(value: Any) -> bool:
    kind = type(value)
    return value.is_nested if kind in (Tensor, nn.Parameter) else is_jagged_type(kind)


def has_items(tensor: Any) -> bool:
    """Whether it is a nested tensor that can be read."""
    if not is_nested(tensor):
        return False
    if is_jagged_type(type(tensor)):
        for read in _JAGGED_FIELDS:
            read(tensor)  # turns the feature off if the field is missing
        return torch_api.NESTED.is_on
    return torch_api.NESTED.is_on and bool(tensor.size(0) > 0)


def packed(tensor: Any) -> Tensor:
    """Detached. A nested tensor's items are concatenated along their second-to-last axis."""
    if is_dtensor(tensor):  # its call arranges it
        return cast(Tensor, tensor)
    if is_jagged_type(type(tensor)):
        tensor = torch_api.jagged_values(tensor)
    elif tensor.is_nested:
        with torch.no_grad():
            tensor = torch.cat(tensor.unbind(), -2)
    dense: Tensor = tensor.detach()
    return dense


class StridedItems(NamedTuple):
    """Holds the tensor's small tables, and none of its values."""

    sizes: Tensor
    strides: Tensor
    starts: Tensor
    buffer_size: int
    is_contiguous: bool

    def describe(self) -> Json:
        ragged = (self.sizes != self.sizes[0]).any(0).nonzero().flatten().tolist()
        spans = ((self.sizes - 1) * self.strides).sum(1) + 1
        return {
            "kind": "strided",
            "bufferSize": self.buffer_size,
            "starts": self.starts.tolist(),
            "sizes": spans.where(self.sizes.all(1), 0).tolist(),
            "lengths": self.sizes[:, ragged[0] if ragged else -min(2, self.sizes.size(1))].tolist(),
            "isContiguous": self.is_contiguous,
        }


class JaggedItems(NamedTuple):
    offsets: Tensor
    lengths: Tensor | None
    buffer_size: int
    longest: int | None
    kind: str = "jagged"
    # In (token, head, dim) order, before the heads were transposed.
    is_contiguous: bool = True

    def describe(self) -> Json:
        sizes = self.offsets.diff() if self.lengths is None else self.lengths
        return present(
            {
                "kind": self.kind,
                "bufferSize": self.buffer_size,
                "starts": self.offsets[:-1].tolist(),
                "sizes": sizes.tolist(),
                "maxSeqlen": self.longest,
                "isContiguous": self.is_contiguous and self.lengths is None,
            }
        )


def items_of(tensor: Any) -> StridedItems | JaggedItems:
    if is_jagged_type(type(tensor)):
        values = packed(tensor).transpose(0, torch_api.ragged_axis(tensor) - 1)
        offsets, lengths = torch_api.jagged_offsets(tensor), torch_api.jagged_lengths(tensor)
        # PyTorch stores max_seqlen as the length of a tensor.
        cached = torch_api.jagged_cache(tensor).get("max_seqlen")
        longest = None if cached is None else len(cached)
        return JaggedItems(offsets, lengths, len(values), longest, "jagged", values.is_contiguous())
    return StridedItems(
        torch_api.nested_sizes(tensor),
        torch_api.nested_strides(tensor),
        torch_api.nested_starts(tensor),
        tensor.untyped_storage().nbytes() // tensor.element_size(),
        tensor.is_contiguous(),
    )


def condition_of(packing: Json) -> tuple[str, ...]:
    """What is wrong with these offsets. A call with a new combination is kept."""
    starts, sizes, rows = packing["starts"], packing["sizes"], packing["bufferSize"]
    ends = [start + size for start, size in zip(starts, sizes)]
    conditions = {
        "outside": min(*starts, *sizes) < 0 or max(ends) > rows,
        "uncovered": sum(sizes) < rows,
        "too-long": max(sizes) > packing.get("maxSeqlen", max(sizes)),
    }
    return tuple(name for name, holds in conditions.items() if holds)
