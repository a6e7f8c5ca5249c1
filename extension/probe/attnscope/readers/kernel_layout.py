"""Finds a kernel's axis order by experiment: the keys' is the one axis along which it mixes v."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.readers.kernel_box import KernelBox


class Layout(NamedTuple):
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

    def out_shape(self, box: KernelBox) -> list[int]:
        shape = list(box.given("q").shape)
        shape[self.dim] = box.given("v").size(self.dim)
        return shape

    def suits(self, box: KernelBox, out: Tensor) -> bool:
        q, k, v = (self.arrange(box.given(role)) for role in "qkv")
        try:
            self.arrange_out(self.out_shape(box), out)
        except ValueError:
            return False
        shares = all(full % n == 0 for t in (k, v) for full, n in zip(q.shape[:-2], t.shape))
        return shares and q.size(-1) == k.size(-1) and k.size(-2) == v.size(-2)


def find_layout(box: KernelBox, out: Tensor) -> Layout | None:
    v = box.given("v")
    last = v.dim() - 1
    layouts = [Layout(at, last) for at in reversed(range(last))] + [Layout(last, last - 1)]
    fitting = [each for each in layouts if v.size(each.sequence) > 1 and each.suits(box, out)]
    if not fitting:
        return None
    # With q at zero every visible key weighs the same, so a blend of 0s and 1s is neither.
    blank = torch.zeros_like(box.given("q"))
    totals = box.run(q=blank, v=torch.ones_like(v)).float()
    for layout in fitting:
        stripes = torch.zeros_like(v)
        stripes.movedim(layout.sequence, 0)[::2] = 1
        shares = box.run(q=blank, v=stripes).float() / totals
        if ((shares > 0.02) & (shares < 0.98)).float().mean() > 0.2:
            return layout
    return None
