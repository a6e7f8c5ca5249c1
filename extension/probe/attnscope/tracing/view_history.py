"""The views and copies that gave each tensor its strides."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.locations import Line, describe_line, is_in_library
from attnscope.tensors.access import storage_id
from attnscope.tensors.nested import (
    JaggedItems,
    StridedItems,
    has_items,
    is_jagged_type,
    is_nested,
    items_of,
)
from attnscope.tensors.table import TensorTable
from attnscope.torch_api import internals
from attnscope.tracing.operation import PRODUCTS, RESHAPES, Operation

STEPS_KEPT = 12
# The strides of their results do not depend on their operands'.
_FRESH_STARTS = {"linear", "addmm", "embedding", "layer_norm", "rms_norm", *PRODUCTS}


class Geometry(NamedTuple):
    """Where a tensor lies in its storage. Of a strided nested tensor, where its first item does."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    storage_size: int
    storage: int

    @property
    def order(self) -> list[int]:
        """The axes that are stepped along, the slowest in memory first."""
        axes = (at for at, size in enumerate(self.shape) if size > 1)
        return sorted(axes, key=lambda at: -self.strides[at])

    @property
    def has_padded_rows(self) -> bool:
        return len(self.shape) > 1 and self.strides[-1] == 1 and self.strides[-2] > self.shape[-1]


def geometry_of(tensor: Any) -> Geometry:
    if is_jagged_type(type(tensor)):
        tensor = torch_api.jagged_values(tensor)
    if tensor.is_nested:
        shape = tuple(torch_api.nested_sizes(tensor)[0].tolist())
        strides = tuple(torch_api.nested_strides(tensor)[0].tolist())
        offset = int(torch_api.nested_starts(tensor)[0])
    else:
        shape, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    return Geometry(tensor.dtype, shape, strides, offset, elements, storage_id(tensor))


class ViewStep(NamedTuple):
    operation: str
    line: Line | None
    geometry: Geometry
    is_view: bool = False
    items: StridedItems | JaggedItems | None = None
    lacks_derivative: bool = False
    in_library: bool = False

    def describe(self) -> Json:
        dtype, shape, strides, offset, storage_size, _ = self.geometry
        return present(
            {
                "operation": self.operation,
                "location": describe_line(self.line),
                "dtype": str(dtype).removeprefix("torch."),
                "shape": shape,
                "strides": strides,
                "storageOffset": offset,
                "storageSize": storage_size,
                "isView": self.is_view,
                "packing": self.items and self.items.describe(),
                "lacksDerivative": self.lacks_derivative or None,
                "inLibrary": self.in_library or None,
            }
        )


ViewHistory = tuple[ViewStep, ...]


class ViewHistories(TensorTable[ViewHistory]):
    def of(self, tensor: Tensor) -> ViewHistory:
        """A tensor that the mode did not see being made or changed gets a new history."""
        known, geometry = self.get(tensor), geometry_of(tensor)
        if known is not None and known[-1].geometry == geometry:
            return known
        origin = "parameter" if isinstance(tensor, nn.Parameter) else "given"
        return (
            ViewStep(origin, None, geometry, items=items_of(tensor) if is_nested(tensor) else None),
        )

    def note(self, op: Operation, result: Tensor) -> None:
        geometry = geometry_of(result)
        known = self.get(result)
        if known is not None and known[-1].geometry == geometry:
            return
        items = items_of(result) if is_nested(result) else None
        before = self._history_behind(op, result, geometry)
        is_view = bool(before) and before[-1].geometry.storage == geometry.storage
        node = result.grad_fn if items else None
        lacks_derivative = node is not None and node.name() == internals.NOT_IMPLEMENTED_NODE
        in_library = is_in_library(sys._getframe())
        step = ViewStep(op.name, op.line, geometry, is_view, items, lacks_derivative, in_library)
        self.set(result, (*before[1 - STEPS_KEPT :], step))

    def _history_behind(self, op: Operation, result: Tensor, geometry: Geometry) -> ViewHistory:
        if not op.tensors or op.is_factory or op.name in _FRESH_STARTS:
            return self.of(op.tensors[0]) if op.tensors and has_items(op.tensors[0]) else ()
        first = self.of(op.tensors[0])
        if first[-1].geometry.storage == geometry.storage or op.name in (*RESHAPES, "pad"):
            return first
        if is_nested(result):
            return first if any(step.items for step in first) else ()
        # Of several operands, follow the one with padded rows, whose padding is being lost.
        view_histories = [first, *(self.of(t) for t in op.tensors[1:3] if not is_nested(t))]
        alike = [t for t in view_histories if _broadcasts(t[-1].geometry.shape, geometry.shape)]
        return max(
            alike,
            key=lambda history: any(step.geometry.has_padded_rows for step in history),
            default=(),
        )


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    fits = all(size in (1, full) for size, full in zip(reversed(shape), reversed(to)))
    return fits and 0 < len(shape) <= len(to) and shape[-1] == to[-1]
