"""Finds a kernel's axis order: the key axis is the only one along which it mixes v."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.kernel import Kernel


def fits_axis_order(kernel: Kernel, axes: AxisOrder, out: Tensor) -> bool:
    q, k, v = (axes.arrange(kernel.given(role)) for role in "qkv")
    try:
        axes.arrange_out(kernel.out_shape(axes), out)
    except ValueError:
        return False
    shares = all(full % n == 0 for t in (k, v) for full, n in zip(q.shape[:-2], t.shape))
    return shares and q.size(-1) == k.size(-1) and k.size(-2) == v.size(-2)


def find_axis_order(kernel: Kernel, out: Tensor) -> AxisOrder | None:
    v = kernel.given("v")
    last = v.dim() - 1
    orders = [AxisOrder(at, last) for at in reversed(range(last))] + [AxisOrder(last, last - 1)]
    fitting = [
        each for each in orders if v.size(each.sequence) > 1 and fits_axis_order(kernel, each, out)
    ]
    if not fitting:
        return None
    # With q = 0 the weights are uniform, so v of alternating 0 and 1 averages out along the keys.
    blank = torch.zeros_like(kernel.given("q"))
    # What does not come from v is taken off, so that an elementwise function gives only 0 and 1.
    rest = kernel.run(q=blank, v=torch.zeros_like(v)).float().nan_to_num(0, 0, 0)
    totals = kernel.run(q=blank, v=torch.ones_like(v)).float() - rest
    for axes in fitting:
        stripes = torch.zeros_like(v)
        stripes.movedim(axes.sequence, 0)[::2] = 1
        shares = (kernel.run(q=blank, v=stripes).float() - rest) / totals
        if ((shares > 0.02) & (shares < 0.98)).float().mean() > 0.2:
            return axes
    return None


def treats_features_alike(kernel: Kernel, axes: AxisOrder) -> bool:
    """Attention's weights belong to no one feature. A gated recurrence has a weight for each.

    Either sign of that is enough, since a faulty kernel may mix up the features of some tensors.
    """

    def are_close(one: Tensor, other: Tensor) -> bool:
        gap = (one.float() - other.float()).nan_to_num(0, 0, 0).norm()
        return bool(gap <= 8 * kernel.epsilon * one.float().nan_to_num(0, 0, 0).norm())

    def rolled(role: str) -> Tensor:
        return kernel.given(role).roll(1, axes.dim)

    out, arrange = kernel.run(), partial(axes.arrange_out, kernel.out_shape(axes))
    return are_close(out, kernel.run(q=rolled("q"), k=rolled("k"))) or are_close(
        arrange(out).roll(1, -1), arrange(kernel.run(v=rolled("v")))
    )
