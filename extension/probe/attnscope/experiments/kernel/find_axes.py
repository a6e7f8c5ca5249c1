"""Finds a kernel's axis order: the key axis is the only one along which it mixes v."""

from __future__ import annotations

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
    rest = kernel.run(q=blank, v=torch.zeros_like(v)).float()
    totals = kernel.run(q=blank, v=torch.ones_like(v)).float() - rest
    for axes in fitting:
        stripes = torch.zeros_like(v)
        stripes.movedim(axes.sequence, 0)[::2] = 1
        shares = (kernel.run(q=blank, v=stripes).float() - rest) / totals
        if ((shares > 0.02) & (shares < 0.98)).float().mean() > 0.2:
            return axes
    return None


def weighs_features_alike(kernel: Kernel, axes: AxisOrder) -> bool:
    """Attention gives all of a key's features one weight. A gated recurrence gives each its own."""
    generator = torch.Generator().manual_seed(0)
    v = kernel.given("v")
    by_key = torch.rand(axes.arrange(v).shape[:-1], generator=generator, device="cpu") + 1
    level = torch.empty_like(v)
    axes.arrange(level).copy_(by_key[..., None])
    out = axes.arrange_out(kernel.out_shape(axes), kernel.run(v=level)).float()
    differs = (out - out.median(-1, keepdim=True).values).abs() > 8 * kernel.epsilon * out.abs()
    # A faulty attention kernel may get some of its features wrong.
    return bool(differs.float().mean() < 0.6)
