from functools import partial

import torch
from torch.nn import functional as F

import flash_attn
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


def plus_one(q, k, v):
    weights = (q @ k.mT * 8**-0.5).exp()
    return weights / (weights.sum(-1, keepdim=True) + 1) @ v


def faulty_rows_divided_by_their_sum_plus_one():
    """not softmax attention.*add up to 0.[0-9]+, not 1"""
    learn(with_true_backward(plus_one).apply(*leaves()))  # here


def faulty_sigmoid_that_nobody_has_marked():
    """not softmax attention"""
    learn(with_true_backward(lambda q, k, v: (q @ k.mT - 2).sigmoid() @ v).apply(*leaves()))  # here


def faulty_backward_of_a_marked_variant():
    """wrong-gradient: dK is not the slope"""

    class Sink(with_true_backward(plus_one)):
        @staticmethod
        def backward(ctx, incoming):
            dq, dk, dv = with_true_backward(plus_one).backward(ctx, incoming)
            return dq, 2 * dk, dv

    learn(Sink.apply(*leaves()))  # here  # attnscope: ignore[wrong-output]


def healthy_variant_marked_where_it_is_defined():
    class Sink(with_true_backward(plus_one)):
        @staticmethod
        def forward(ctx, q, k, v):  # attnscope: ignore[wrong-output]
            ctx.save_for_backward(q, k, v)
            return plus_one(q, k, v)

    learn(Sink.apply(*leaves()))


def healthy_kernels_named_like_flash_attn():
    class FlashAttnFunc(with_true_backward(plain)):
        @staticmethod
        def forward(ctx, q, k, v, causal, softmax_scale):
            ctx.save_for_backward(q, k, v)
            return plain(q, k, v)

    for module in ("flash_attn_mine", "flash_attn"):
        FlashAttnFunc.__module__ = module
        learn(FlashAttnFunc.apply(*leaves(), False, None))


def healthy_triton_kernel_of_flash_attn():
    class FlashAttnFunc(flash_attn.Base):
        __module__ = "flash_attn.flash_attn_triton"

        @staticmethod
        def forward(ctx, q, k, v, bias, causal, softmax_scale):
            def compute(*inputs):
                return plain(*(x.transpose(1, 2) for x in inputs), bias=bias).transpose(1, 2)

            return flash_attn.run(ctx, compute, q, k, v)

    learn(FlashAttnFunc.apply(*leaves(2, heads=12), torch.randn(3, 2, 12, 12), False, None))


def healthy_scale_that_divides():
    learn(with_true_backward(plain).apply(*leaves(), False, 8**0.5))


def healthy_variants_that_the_replay_has():
    at = torch.arange(12)
    distance = (at[:, None] - at).abs()
    variants = [
        online,
        partial(plain, scale=1 / 8),
        partial(plain, bias=-distance * torch.tensor([0.5, 0.1])[:, None, None]),
        partial(plain, bias=torch.where(future() | (distance > 3), -INF, 0)),
        lambda q, k, v: (3 * (q @ k.mT / 3).tanh()).softmax(-1) @ v,
    ]
    for variant in variants:
        learn(with_true_backward(variant).apply(*leaves()))


def healthy_variants_that_are_marked():
    variants = [
        lambda q, k, v: plain(q, F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))),
        lambda q, k, v: (q @ k.mT - 2).sigmoid() @ v,
        lambda q, k, v: plain(F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, 5),
        lambda q, k, v: (-(q[..., None, :] - k[..., None, :, :]).square().sum(-1) / 8).softmax(-1) @ v,
        lambda q, k, v: (q @ k.mT).clamp(max=4).softmax(-1) @ v,
    ]
    for variant in variants:
        learn(with_true_backward(variant).apply(*leaves()))  # attnscope: ignore[wrong-output]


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
