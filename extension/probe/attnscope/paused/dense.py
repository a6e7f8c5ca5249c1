"""Any tensor as plain strided ones that are safe to read. Call these under `unobserved`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.tensors.access import extent_of, has_memory
from attnscope.tensors.nested import JaggedItems, has_items, is_jagged_type, items_of, packed

_LARGEST_SPARSE = 2**26


class Refused(Exception):
    """Its message says why, and follows a colon."""


def require_tensor(value: object, name: str = "it") -> Tensor:
    if isinstance(value, Tensor):
        return value
    kind = type(value)
    hint = ". Expand it, and choose a tensor in it" if issubclass(kind, (list, tuple, dict)) else ""
    raise Refused(f"{name} is of type {kind.__name__}, and not a torch.Tensor{hint}")


def is_nested(tensor: Tensor) -> bool:
    return is_jagged_type(type(tensor)) or tensor.is_nested


def shape_of(tensor: Any) -> list[int | str]:
    """A ragged axis is "j"."""
    if is_jagged_type(type(tensor)):
        sizes: list[int | str] = [len(torch_api.jagged_offsets(tensor)) - 1, *packed(tensor).shape]
        sizes[torch_api.ragged_axis(tensor)] = "j"
        return sizes
    if tensor.is_nested:
        items = [each.shape for each in tensor.unbind()]
        return [len(items), *(each[0] if len(set(each)) == 1 else "j" for each in zip(*items))]
    return [size if isinstance(size, int) else str(size) for size in tensor.shape]


def items_in(tensor: Tensor) -> list[Tensor]:
    """A nested tensor's items. Offsets that leave the buffer are cut to it."""
    if not has_items(tensor):
        raise Refused("it has no items that can be read")
    items = items_of(tensor)
    if not isinstance(items, JaggedItems):
        return [readable(each) for each in tensor.unbind()]
    axis, packing = torch_api.ragged_axis(tensor) - 1, items.describe()
    rows = readable(packed(tensor)).transpose(0, axis)
    return [
        rows[max(start, 0) : max(start + size, 0)].transpose(0, axis)
        for start, size in zip(packing["starts"], packing["sizes"])
    ]


def readable(tensor: Tensor) -> Tensor:
    kind = type(tensor).__name__
    if tensor.is_meta or kind == "FakeTensor":
        raise Refused("it is a meta or fake tensor, which has no values")
    if torch_api.is_capturing():
        raise Refused("reading values now would end the capture of a CUDA graph")
    if tensor.layout is not torch.strided:
        if tensor.numel() > _LARGEST_SPARSE:
            raise Refused("it is not strided, and has over 2^26 elements. Index a part of it")
        return tensor.detach().to_dense()
    if not has_memory(tensor) or _leaves_storage(tensor):
        if hasattr(tensor, "to_local"):
            raise Refused(f"a {kind} holds no values itself. Watch its to_local()")
        raise Refused(
            f"this {kind} has no storage of its size: that was freed, or the tensor wraps "
            "another, as inside torch.func"
        )
    return tensor.detach().as_subclass(Tensor)


def _leaves_storage(tensor: Tensor) -> bool:
    end = int(tensor.storage_offset()) + extent_of(tensor.shape, tensor.stride())
    return tensor.numel() > 0 and end * tensor.element_size() > tensor.untyped_storage().nbytes()
