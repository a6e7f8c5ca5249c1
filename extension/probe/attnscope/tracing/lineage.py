"""What is known about how each tensor was made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.locations import Line
from attnscope.tensors.table import TensorTable
from attnscope.tracing.axes import Axis, Dims, fresh_dims

VIEWS_KEPT = 8

# `fixed` does not depend on the batch, like a position table. A `buffer` is filled in place.
Kind = Literal["weight", "fixed", "data", "buffer"]


class View(NamedTuple):
    operation: str
    line: Line | None
    shape: tuple[int, ...]
    dims: Dims


@dataclass
class OutputViews:
    """The views of an attention call's output, up to the next layer."""

    values: Axis
    views: list[View] = field(default_factory=list)


class Lineage(NamedTuple):
    dims: Dims
    kind: Kind
    # Since the last layer with weights.
    views: tuple[View, ...] = ()
    # The token ids or raw features behind it, which show where the padding is.
    raw: tuple[Tensor, Dims] | None = None
    # Axes that were averaged or picked from, and where.
    pooled: tuple[tuple[Axis, Line | None], ...] = ()
    output_of: OutputViews | None = None
    # The last line that changed its values, kept for tensors outside autograd, such as masks.
    line: Line | None = None
    # The product of the numbers that it was multiplied by, since the last layer with weights.
    factor: float = 1


def is_weight(tensor: Tensor) -> bool:
    if isinstance(tensor, nn.Parameter):
        return True
    # Asking a view whether it is a leaf raises if its base has been changed.
    is_view = torch_api.base(tensor) is not None
    return tensor.requires_grad and tensor.dim() <= 2 and not is_view and tensor.is_leaf


class Lineages(TensorTable[Lineage]):
    def of(self, tensor: Tensor) -> Lineage:
        """A tensor that the mode did not see being made gets a new lineage."""
        if is_weight(tensor):
            return Lineage(fresh_dims(tensor.shape, "unknown"), "weight")
        known = self.get(tensor)
        if known is None or len(known.dims) != tensor.dim():
            known = Lineage(fresh_dims(tensor.shape, "data"), "data")
            self.set(tensor, known)
        return known
