"""What a tensor's dimensions are made of, through splits and merges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

from attnscope.base.locations import Line

_ids = itertools.count()


@dataclass(eq=False)
class Axis:
    """One dimension of an earlier tensor. A `mixed` one is several that a reshape cut across."""

    kind: Literal["data", "features", "channels", "mixed", "unknown"]
    size: int
    # Of the tensor that it first belonged to.
    position: int = -1
    rank: int = 0
    parts: tuple[AxisPart, ...] = ()
    # Hints of whether it is the batch or the sequence. Slices of an axis share them, and `family`.
    hints: dict[str, Line | None] = field(default_factory=dict)
    picked: set[int] = field(default_factory=set)
    id: int = field(default_factory=_ids.__next__)
    family: int = field(default_factory=_ids.__next__)


class AxisPart(NamedTuple):
    axis: Axis
    size: int
    # How many of the axis's indices one step of this piece skips.
    step: int = 1


Dim = tuple[AxisPart, ...]
Dims = tuple[Dim, ...]


def whole(axis: Axis) -> Dim:
    return (AxisPart(axis, axis.size),) if axis.size > 1 else ()


def size_of(dim: Sequence[AxisPart]) -> int:
    return math.prod(piece.size for piece in dim)


def fresh_dims(shape: Sequence[int], kind: Literal["data", "unknown"]) -> Dims:
    return tuple(whole(Axis(kind, size, at, len(shape))) for at, size in enumerate(shape))


def is_features(piece: AxisPart) -> bool:
    return piece.axis.kind in ("features", "channels")


def sole_axis(dim: Dim) -> Axis | None:
    """The data axis, if this dimension is exactly one whole data axis."""
    is_sole = len(dim) == 1 and dim[0].size == dim[0].axis.size and dim[0].axis.kind == "data"
    return dim[0].axis if is_sole else None


def resized(dim: Dim, size: int) -> Dim:
    """After a slice, a concatenation or a repeat."""
    if size == size_of(dim):
        return dim
    if size <= 1:
        return ()
    if dim and all(map(is_features, dim)):
        return (AxisPart(dim[0].axis, size),)
    old = sole_axis(dim)
    if old is None:
        return whole(Axis("unknown", size))
    return whole(Axis("data", size, old.position, old.rank, hints=old.hints, family=old.family))


def reshaped(dims: Dims, shape: Sequence[int]) -> Dims:
    pending = _joined([piece for dim in dims for piece in dim])
    result = []
    for size in shape:
        dim: list[AxisPart] = []
        while (needed := size // size_of(dim)) > 1:
            piece = pending.pop(0)
            if needed % piece.size == 0:
                dim.append(piece)
            elif piece.size % needed == 0:
                rest = piece.size // needed
                dim.append(AxisPart(piece.axis, needed, piece.step * rest))
                pending.insert(0, AxisPart(piece.axis, rest, piece.step))
            else:
                parts = [piece]
                while size_of(parts) % needed:
                    parts.append(pending.pop(0))
                pending.insert(0, _mixed(parts))
        result.append(tuple(dim))
    return tuple(result)


def _mixed(parts: list[AxisPart]) -> AxisPart:
    if all(map(is_features, parts)):
        return AxisPart(parts[0].axis, size_of(parts))
    return whole(Axis("mixed", size_of(parts), parts=tuple(parts)))[0]


def _joined(pieces: list[AxisPart]) -> list[AxisPart]:
    """Undoes earlier splits, where the pieces are still side by side."""
    joined: list[AxisPart] = []
    for piece in pieces:
        if joined and joined[-1].axis is piece.axis and joined[-1].step == piece.step * piece.size:
            piece = AxisPart(piece.axis, joined.pop().size * piece.size, piece.step)
        is_restored = piece.axis.kind == "mixed" and piece.size == piece.axis.size
        joined += piece.axis.parts if is_restored else [piece]
    return joined


def source_dims(source: Tensor, view: Tensor) -> list[int | None]:
    """For each dimension of a view, the one of its source that it runs along."""
    candidates = [
        (step, size, at)
        for at, (size, step) in enumerate(zip(source.shape, source.stride()))
        if size > 1
    ]
    found: list[int | None] = []
    for size, step in zip(view.shape, view.stride()):
        free = [each for each in candidates if each[2] not in found]
        exact = (at for s, n, at in free if s == step and (s > 0 or n == size))
        sliced = (at for s, n, at in free if 0 < s < step < s * n and step % s == 0)
        found.append(next(itertools.chain(exact, sliced), None) if size > 1 else None)
    return found
