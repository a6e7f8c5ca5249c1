"""Operations that only rearrange values. Repeated on indices, they show where each value went."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope.tracing.dataflow.node import Move, Node
from attnscope.tracing.operation import RESHAPES, Operation

# The index of a value that comes from elsewhere, such as a cache.
ELSEWHERE = -1

_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16"}
_KEEP_ORDER = {
    *(*RESHAPES, *_CASTS, "contiguous", "clone", "detach", "data", "cpu", "cuda"),
    *("squeeze", "unsqueeze"),
}
_EXPANDS = {"expand", "expand_as", "broadcast_to"}
_REORDER = {
    *("transpose", "permute", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"),
    *("getitem", "select", "narrow", "index_select", "gather", "flip", "roll"),
    *("split", "split_with_sizes", "tensor_split", "chunk", "unbind"),
    *("cat", "concat", "concatenate", "stack", "repeat", "repeat_interleave", "tile"),
}
# These put values into a cache.
_STORES = {"setitem", "index_put", "index_copy", "copy"}
# Following values through a larger cache would take too much memory.
_LARGEST_CACHE = 2**25
# Any other tensor that these are given lends only its shape or dtype.
READS_FIRST_TENSOR = _KEEP_ORDER | _EXPANDS


class _Slot(NamedTuple):
    node: int
    shape: torch.Size


def is_move(op: Operation, result: Tensor) -> bool:
    """A cast that loses digits is not one."""
    if op.name in _CASTS:
        return result.element_size() >= op.tensors[0].element_size()
    if op.name in _STORES and op.may_write:
        source = op.tensors[-1]
        is_whole = source.is_floating_point() and source.element_size() <= result.element_size()
        is_added = op.name == "index_put" and op.argument(3, "accumulate")
        return is_whole and not is_added and result.numel() <= _LARGEST_CACHE
    return not op.may_write and (op.name in READS_FIRST_TENSOR or op.name in _REORDER)


def move_of(op: Operation, parents: list[Node], result: Tensor, index: int | None) -> Move:
    """`index` is the result's place among several. It holds none of the script's float tensors."""
    shape, first = result.shape, parents[0].id
    if op.name in _KEEP_ORDER:
        return lambda values: values[first].reshape(shape)
    if op.name in _EXPANDS or op.name == "copy":
        return lambda values: values[first].expand(shape)
    ids = {id(tensor): parent.id for tensor, parent in zip(op.tensors, parents)}

    def emptied(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(emptied, value))
        is_values = isinstance(value, Tensor) and value.is_floating_point()
        return _Slot(ids[id(value)], value.shape) if is_values else value

    function, args, is_store = op.function, emptied(op.args), op.may_write
    names, named = list(op.kwargs), emptied(list(op.kwargs.values()))

    def move(values: dict[int, Tensor]) -> Tensor:
        like = next(iter(values.values()))

        def filled(value: Any) -> Any:
            if isinstance(value, _Slot):
                known = values.get(value.node)
                return like.new_full(value.shape, ELSEWHERE) if known is None else known
            return type(value)(map(filled, value)) if type(value) in (list, tuple) else value

        first, *rest = filled(args)
        first = first.clone() if is_store else first
        moved = function(first, *rest, **dict(zip(names, filled(named))))
        moved = first if is_store else moved
        tensor: Tensor = moved if index is None else moved[index]
        return tensor

    return move


class Place(NamedTuple):
    """Where a tensor lies in its storage."""

    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> Place:
        return Place(tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    @property
    def last(self) -> int:
        return self.offset + sum((size - 1) * step for size, step in zip(self.shape, self.strides))

    def overlaps(self, other: Place) -> bool:
        return self.offset <= other.last and other.offset <= self.last


def move_through_storage(tensor: Tensor, earlier: Node, writer: Node, part: Place) -> Move | None:
    """For a tensor that was `earlier`, until `writer` stored values in another view of it."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    if writer.move is None or writer.dtype != earlier.dtype or count > _LARGEST_CACHE:
        return None
    whole = Place.of(tensor)
    places = {earlier.id: whole, writer.id: part}

    def move(values: dict[int, Tensor]) -> Tensor:
        addresses = torch.arange(count, device=next(iter(values.values())).device)
        storage = torch.full_like(addresses, ELSEWHERE)
        for node, place in places.items():
            if node in values:
                storage[addresses.as_strided(*place)] = values[node]
        return storage.as_strided(*whole)

    return move
