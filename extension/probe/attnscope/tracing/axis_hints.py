"""Collects hints of whether an axis is the batch or the sequence, from how the script uses it."""

from __future__ import annotations

import sys

from torch import Tensor

from attnscope.base.frames import outward
from attnscope.base.locations import Line
from attnscope.torch_api import internals
from attnscope.tracing.axes import Axis, Dim, Dims, sole_axis, whole
from attnscope.tracing.lineage import Lineage
from attnscope.tracing.operation import Operation


def _note(dim: Dim, hint: str, op: Operation) -> None:
    axis = sole_axis(dim)
    if axis is not None and hint not in axis.hints:
        axis.hints[hint] = op.line


def stacked(result: Tensor, at: int) -> Dim:
    frames = zip(range(10), outward(sys._getframe()))
    if any(frame.f_code.co_name == internals.COLLATE for _, frame in frames):
        return whole(Axis("data", result.size(at), at, result.dim(), hints={"collated": None}))
    return whole(Axis("unknown", result.size(at)))


def note_convolution(old: Lineage, op: Operation) -> None:
    _note(old.dims[0], "convolution-batch", op)
    for dim in old.dims[2:]:
        _note(dim, "convolved", op)


def note_recurrence(old: Lineage, op: Operation, is_recurrent: bool) -> None:
    if is_recurrent:
        _note(old.dims[int(op.args[-1] is True)], "recurrent", op)


def picks_rows(op: Operation) -> bool:
    index = op.args[1]
    return isinstance(index, Tensor) and index.dim() == 1 and index.element_size() > 1


def note_elementwise(main: Lineage, dims: Dims, operands: list[Lineage], op: Operation) -> None:
    if op.name == "getitem" and not op.tensors[0].requires_grad:
        _note(dims[0], "drawn", op)
    if op.name != "add" or len(operands) != 2 or main.kind != "data":
        return
    table, known = (
        (op.tensors[1], operands[1]) if operands[0] is main else (op.tensors[0], operands[0])
    )
    if known.kind not in ("fixed", "weight") or table.dim() < 2 or table.size(-1) == 1:
        return
    varying = [at for at in range(-table.dim(), -1) if table.size(at) > 1 and table.stride(at)]
    if len(varying) == 1 and not table.select(varying[0], 0).equal(table.select(varying[0], 1)):
        _note(dims[varying[0]], "positional", op)


def note_indexing(
    old: Lineage, op: Operation, source: Tensor, result: Tensor, along: list[int | None]
) -> Lineage:
    if not source.is_floating_point():
        for at, size in zip(along, result.shape):
            if at is not None and size == source.size(at) - 1:
                _note(old.dims[at], "shifted", op)
        return old
    gone = [dim for at, dim in enumerate(old.dims) if dim and at not in along]
    if not source.requires_grad or len(gone) != 1 or (axis := sole_axis(gone[0])) is None:
        return old
    axis.picked.add(int(result.storage_offset() - source.storage_offset()))
    if len(axis.picked) > 1:  # a loop over samples, perhaps
        axis.hints.pop("pooled", None)
        return old
    return old._replace(pooled=pooled(gone, op))


def pooled(dims: list[Dim], op: Operation) -> tuple[tuple[Axis, Line | None], ...]:
    return tuple((axis, op.line) for axis in map(sole_axis, dims) if axis is not None)


def note_layer(old: Lineage, dims: Dims, op: Operation) -> None:
    """An axis that is pooled or flattened into features before a layer is not the batch."""
    _confirm_pooling(old)
    kept = {piece.axis.family for dim in dims for piece in dim}
    for dim in (dim for dim in old.dims if len(dim) > 1):
        for piece in dim:
            if piece.axis.family not in kept:
                _note((piece,), "pooled", op)


def note_loss(op: Operation, prediction: Lineage) -> None:
    if op.name.endswith("_loss") or "cross_entropy" in op.name:
        _confirm_pooling(prediction)


def _confirm_pooling(lineage: Lineage) -> None:
    for axis, line in lineage.pooled:
        if len(axis.picked) <= 1:
            axis.hints.setdefault("pooled", line)
