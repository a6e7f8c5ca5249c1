"""`F.scaled_dot_product_attention` on DTensors, read as this rank's samples and heads."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from attnscope.attention_call import AttentionCall, Source, Unreadable
from attnscope.tensors.dtensor import LocalPart, is_dtensor, local_input


def local_inputs(tensors: dict[str, Any]) -> dict[str, Tensor]:
    """Raises Unreadable unless the rank can compute its part of the output from its own parts."""
    q = tensors["q"]
    for role, tensor in tensors.items():
        if not is_dtensor(tensor):
            is_readable = role == "mask" and _is_shared(tensor, q)
        elif not is_dtensor(q) or tensor.device_mesh != q.device_mesh:
            is_readable = False
        elif role == "mask" and all(each.is_replicate() for each in tensor.placements):
            is_readable = _is_shared(tensor, q)
        else:
            is_readable = tensor.placements == q.placements and tensor.ndim == q.ndim
        if not (is_readable and _keeps_heads_whole(q, tensor)):
            raise Unreadable("placements")
    return {role: local_input(each) if is_dtensor(each) else each for role, each in tensors.items()}


def arrange_locally(call: AttentionCall, tensors: dict[str, Any]) -> None:
    call.arrange_out = LocalPart(tuple(tensors["q"].placements))
    call.sources = [
        Source(source.tensor, {role: LocalPart(tuple(getattr(tensor, "placements", ())))})
        for source, (role, tensor) in zip(call.sources, tensors.items())
    ]


def _is_shared(mask: Tensor, q: Any) -> bool:
    """Whether it is the same along each axis on which q is sharded."""
    axes = (each.dim - q.ndim for each in getattr(q, "placements", ()) if each.is_shard())
    return all(mask.ndim < -axis or mask.size(axis) == 1 for axis in axes)


def _keeps_heads_whole(q: Any, tensor: Tensor) -> bool:
    """With grouped keys, only even shards keep each query head with its key head."""
    for at, placement in enumerate(q.placements):
        if placement.is_replicate():
            continue
        # A subclass of Shard may interleave the ranks' parts.
        if type(placement).__name__ != "Shard" or placement.dim >= q.ndim - 2:
            return False
        axis = placement.dim - q.ndim
        sizes = {q.size(axis), tensor.size(axis) if tensor.ndim >= -axis else 1} - {1}
        if len(sizes) > 1 and any(size % q.device_mesh.size(at) for size in sizes):
            return False
    return True
