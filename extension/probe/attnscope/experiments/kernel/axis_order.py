"""Which of a kernel's axes are the sequence and the head dimension."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor


class AxisOrder(NamedTuple):
    sequence: int
    dim: int

    def arrange(self, tensor: Tensor) -> Tensor:
        view = tensor.movedim((self.sequence, self.dim), (-2, -1))
        # Packed sequences are (token, head, dim), with no axis of samples.
        return view[None] if tensor.dim() == 3 and self.sequence == 0 else view

    def arrange_out(self, shape: list[int], out: Tensor) -> Tensor:
        """`shape` is the output's in q's order. A kernel may also swap or merge its heads."""
        if list(out.shape) == shape:
            return self.arrange(out)
        if len(shape) == 4 and self.dim == 3 and self.sequence in (1, 2):
            swapped = [shape[0], shape[2], shape[1], shape[3]]
            if list(out.shape) == swapped:
                return self.arrange(out.transpose(1, 2))
            if list(out.shape) == [
                shape[0],
                shape[self.sequence],
                math.prod(shape) // shape[0] // shape[self.sequence],
            ]:
                return torch.unflatten(out, -1, (-1, shape[3])).transpose(1, 2)
        raise ValueError("not the shape of attention's output")
