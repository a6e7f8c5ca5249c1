from functools import partial

import torch
from torch.nn import functional as F

from kernels import kernel, online, with_true_backward
from parts import INF, future, learn, leaves


def plain(q, k, v, scale=8**-0.5, bias=0):
    return (q @ k.mT * scale + bias).softmax(-1) @ v


def faulty_accumulator_not_rescaled():
    """add up to .* and to 1 only when all scores are equal"""
    learn(with_true_backward(partial(online, rescales=["sum"])).apply(*leaves(20)))  # here


def faulty_nothing_rescaled():
    """right within each tile of 8 keys"""
    learn(with_true_backward(partial(online, rescales=[])).apply(*leaves(20)))  # here


def faulty_last_keys_dropped():
    """no query sees keys 16 to 20"""
    function = with_true_backward(lambda q, k, v: plain(q, k[:, :, :16], v[:, :, :16]))
    learn(function.apply(*leaves(21)))  # here


def faulty_last_queries_dropped():
    """queries 16 to 20"""

    def compute(q, k, v):
        out = torch.empty_like(q)
        out[:, :, :16] = plain(q[:, :, :16], k, v)
        return out

    learn(with_true_backward(compute).apply(*leaves(21)))  # here


def faulty_padding_keys_in_bfloat16():
    """pads the 21 keys to 32"""
    pad = partial(F.pad, pad=(0, 0, 0, 11))
    function = with_true_backward(lambda q, k, v: plain(q, pad(k), pad(v)))
    learn(function.apply(*(x.bfloat16() for x in leaves(21))))  # here, verified


def faulty_triangle_only_by_tile():
    """query 0 sees key 3"""
    bias = torch.where(torch.arange(12) // 4 > torch.arange(12)[:, None] // 4, -INF, 0)
    learn(with_true_backward(partial(plain, bias=bias)).apply(*leaves(), True))  # here


def faulty_exp2_without_its_factor():
    """exp2 without"""
    learn(with_true_backward(partial(plain, scale=0.693147 * 8**-0.5)).apply(*leaves()))  # here


def faulty_scale_ignored():
    """its scale argument is ignored"""
    learn(with_true_backward(plain).apply(*leaves(), False, 0.1))  # here


def faulty_groups_by_remainder():
    """h % 2"""
    q, (_, k, v) = leaves(heads=4)[0], leaves()
    function = with_true_backward(lambda q, k, v: plain(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1)))
    learn(function.apply(q, k, v))  # here, verified


def faulty_one_head_reads_another():
    """only in head 2"""
    function = with_true_backward(lambda q, k, v: plain(q, k[:, [0, 1, 1]], v))
    learn(function.apply(*leaves(heads=3)))  # here


def faulty_forward_that_its_backward_belies():
    """the fault is in the forward pass"""

    class Stale(kernel()):
        @staticmethod
        def forward(ctx, q, k, v):
            kernel().forward(ctx, q, k, v)
            return plain(q, k, v.roll(1, 2))

    learn(Stale.apply(*leaves()))  # here


def healthy_scale_that_divides():
    learn(with_true_backward(plain).apply(*leaves(), False, 8**0.5))


def healthy_variants():
    at = torch.arange(12)
    distance = (at[:, None] - at).abs()
    variants = [
        online,
        partial(plain, scale=1 / 8),
        partial(plain, bias=-distance * torch.tensor([0.5, 0.1])[:, None, None]),
        partial(plain, bias=torch.where(future() | (distance > 3), -INF, 0)),
        lambda q, k, v: (3 * (q @ k.mT / 3).tanh()).softmax(-1) @ v,
        lambda q, k, v: plain(q, F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))),
        lambda q, k, v: (q @ k.mT - 2).sigmoid() @ v,
        lambda q, k, v: plain(F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, 5),
        lambda q, k, v: (-(q[..., None, :] - k[..., None, :, :]).square().sum(-1) / 8).softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).clamp(max=4).softmax(-1) @ v,
    ]
    for variant in variants:
        learn(with_true_backward(variant).apply(*leaves()))


def healthy_axis_orders():
    for order in ("bshd", "sbhd", "bhds", "shd", "bsd"):
        sizes = {"b": 3, "s": 12, "h": 2, "d": 8}
        rest = order.replace("s", "").replace("d", "")
        keys = order.replace("s", "t")

        def compute(q, k, v, order=order, rest=rest, keys=keys):
            weights = torch.einsum(f"{order},{keys}->{rest}st", q, k).softmax(-1)
            return torch.einsum(f"{rest}st,{keys}->{order}", weights, v)

        inputs = [torch.randn([sizes[c] for c in order], requires_grad=True) for _ in range(3)]
        learn(with_true_backward(compute).apply(*inputs))


def healthy_in_16_bits():
    for dtype in (torch.float16, torch.bfloat16):
        for size in (0.1, 1, 4):
            inputs = (x.to(dtype) for x in leaves(37, size=size))
            learn(with_true_backward(online).apply(*inputs))
