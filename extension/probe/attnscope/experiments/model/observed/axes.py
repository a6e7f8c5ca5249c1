"""Which axes of a tensor are samples and positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


class Axes(NamedTuple):
    sample: int | None
    position: int | None
    # The sizes of two axes that the tensor's first axis holds, as after `flatten(0, 1)`.
    merged: tuple[int, int] | None = None

    def sizes(self, shape: Sequence[int]) -> tuple[int, int]:
        shape = self._unmerged(shape)
        samples, positions = (1 if axis is None else shape[axis] for axis in self[:2])
        return samples, positions

    def arrange(self, tensor: Tensor) -> Tensor:
        """As (samples, positions, everything else)."""
        axes = [axis for axis in self[:2] if axis is not None]
        moved = tensor.reshape(self._unmerged(tensor.shape)).movedim(axes, list(range(len(axes))))
        return moved.reshape(*self.sizes(tensor.shape), -1)

    def broadcast(self, flags: Tensor, tensor: Tensor) -> Tensor:
        """(samples, positions) flags, in a shape that broadcasts against an unmerged tensor."""
        if self.sample is not None and self.position is not None and self.position < self.sample:
            flags = flags.T
        shape = [size if axis in self[:2] else 1 for axis, size in enumerate(tensor.shape)]
        return flags.reshape(shape).to(tensor.device)

    def _unmerged(self, shape: Sequence[int]) -> Sequence[int]:
        return (*self.merged, *shape[1:]) if self.merged else shape


def input_axes(tensor: Tensor) -> list[Axes]:
    """The usual arrangements, the commonest first."""
    if tensor.ndim == 1:
        return [Axes(None, 0)]
    if not tensor.is_floating_point():
        return [Axes(0, 1), Axes(1, 0), Axes(0, 2)][: tensor.ndim]
    if tensor.ndim == 2:
        return [Axes(None, 0), Axes(0, 1)]
    return [Axes(0, 1), Axes(1, 0), Axes(0, 2)] if tensor.ndim == 3 else [Axes(0, 1), Axes(0, 2)]


def output_axes(shape: Sequence[int], of_input: Axes, samples: int, positions: int) -> list[Axes]:
    """Those that give this many samples. Those with the input's length come first."""
    found = [Axes(None, 0)] if samples == 1 else []
    if of_input.sample is not None:
        pairs = [Axes(0, 1), Axes(1, 0), Axes(0, 2)][: len(shape)] if len(shape) > 1 else []
        found = [each for each in pairs if each.sizes(shape)[0] == samples] + found
        for length in (positions, positions - 1):
            if length > 1 and shape[0] == samples * length and len(shape) <= 2:
                found += [Axes(0, 1, (samples, length)), Axes(1, 0, (length, samples))]

    def has_positions(axes: Axes) -> bool:
        return axes.sizes(shape)[1] in (positions, positions - 1)

    # Unless it has the input's length, the last axis holds features.
    found = [
        each
        for each in found
        if has_positions(each)
        or each.merged
        or each.position != len(shape) - 1
        and each.sample != len(shape) - 1
    ]
    if of_input.sample is not None and shape[0] == samples and len(shape) <= 2:
        found.append(Axes(0, None))
    return sorted(found, key=lambda each: (not has_positions(each), each[:2] != of_input[:2]))
