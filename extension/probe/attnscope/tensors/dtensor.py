"""DTensors, of which a rank reads only its own part: gathering one would wait for the others."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from attnscope.tensors.access import Arrange, is_plain
from attnscope.tensors.table import TensorTable

# Weak, since a record must not keep the script's graph.
_wrappers: TensorTable[weakref.ref[Tensor]] = TensorTable()


def is_dtensor(value: object) -> bool:
    kind = type(value)
    return kind.__name__ == "DTensor" and kind.__module__.startswith("torch.distributed")


def local_part(tensor: Any) -> Tensor:
    """Any other tensor is returned as it is."""
    if not is_dtensor(tensor):
        return cast(Tensor, tensor)
    with torch.no_grad():
        return cast(Tensor, tensor.to_local())


def local_input(tensor: Tensor) -> Tensor:
    """Its local part, to take its place among a call's inputs."""
    return _in_place_of(tensor, local_part(tensor))


def awaited(tensor: Any) -> Tensor:
    """An asynchronous collective's result as a plain tensor. Any other is returned as it is."""
    is_pending = type(tensor).__name__ == "AsyncCollectiveTensor"
    return _in_place_of(tensor, tensor.wait()) if is_pending else cast(Tensor, tensor)


def _in_place_of(wrapper: Tensor, values: Tensor) -> Tensor:
    plain = values.detach().requires_grad_(wrapper.requires_grad)
    _wrappers.set(plain, weakref.ref(wrapper))
    return plain


def in_graph(tensor: Tensor) -> Tensor:
    """The tensor that autograd knows, for one from `local_input` or `awaited`."""
    reference = _wrappers.get(tensor)
    wrapper = reference() if reference else None
    return tensor if wrapper is None else wrapper


@dataclass(frozen=True)
class LocalPart:
    """Arranges the outputs and gradients of a call on DTensors with these placements."""

    placements: tuple[object, ...]

    def __call__(self, tensor: Tensor) -> Tensor:
        return local_part(tensor).detach()


def can_arrange(arrange: Arrange, tensor: Any) -> bool:
    """With other placements, the part would hold other heads, or one term of a sum."""
    return not is_dtensor(tensor) or (
        isinstance(arrange, LocalPart)
        and tuple(tensor.placements) == arrange.placements
        and is_plain(local_part(tensor))
    )
