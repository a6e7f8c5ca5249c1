import torch
from torch.nn import functional as F

from kernels import kernel, online, with_true_backward
from parts import INF, future, learn, leaves


def faulty_scale_missing_from_dk():
    """dK is wrong by a constant factor of 2.828. dQ and dV are right"""
    learn(kernel(spoil=lambda dq, dk, dv: (dq, dk * 8**0.5, dv)).apply(*leaves()))  # here, verified


def faulty_last_partial_tile():
    """dK and dV are wrong only in keys 16 to 20, the last partial tile"""
    kept = (torch.arange(21) < 16)[:, None]
    function = kernel(spoil=lambda dq, dk, dv: (dq, dk * kept, dv * kept))
    learn(function.apply(*leaves(21)))  # here, verified


def faulty_none_for_dk():
    """dK is wrong everywhere: it is all zeros"""
    learn(kernel(spoil=lambda dq, dk, dv: (dq, None, dv)).apply(*leaves()))  # here


def faulty_one_head():
    """dV is wrong only in head 1"""
    function = kernel(spoil=lambda dq, dk, dv: (dq, dk, dv[:, [0, 0, 2]]))
    learn(function.apply(*leaves(heads=3)))  # here


def faulty_soft_cap_forgotten():
    """leaves out the soft cap's derivative"""
    learn(kernel(cap=4).apply(*leaves()))  # here, verified


def faulty_groups_not_summed():
    """only the first of the 2 heads that share them"""

    class Grouped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            ctx.inputs = [q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)]
            return F.scaled_dot_product_attention(*ctx.inputs)

        @staticmethod
        def backward(ctx, incoming):
            dq, dk, dv = torch.func.vjp(F.scaled_dot_product_attention, *ctx.inputs)[1](incoming)
            return dq, dk[:, ::2], dv[:, ::2]

    learn(Grouped.apply(leaves(heads=4)[0], *leaves()[1:]))  # here, verified


def faulty_packed_without_the_row_term():
    """leaves out the row term"""

    class Packed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, qkv, causal):
            ctx.inputs = q, k, v = qkv.permute(2, 0, 3, 1, 4)
            ctx.weights = (q @ k.mT).masked_fill(future() & causal, -INF).softmax(-1)
            return (ctx.weights @ v).transpose(1, 2).flatten(2)

        @staticmethod
        def backward(ctx, incoming):
            (q, k, v), incoming = ctx.inputs, incoming.unflatten(2, (2, 8)).transpose(1, 2)
            ds = ctx.weights * (incoming @ v.mT)
            gradients = torch.stack([ds @ k, ds.mT @ q, ctx.weights.mT @ incoming])
            return gradients.permute(1, 3, 0, 2, 4), None

    learn(Packed.apply(torch.randn(3, 12, 3, 2, 8, requires_grad=True), True))  # here, verified


def faulty_sigmoid_with_the_backward_of_softmax():
    """dQ and dK are not the slope of the kernel's own forward.* dV is right"""
    learn(kernel(weigh=torch.sigmoid).apply(*leaves()))  # here


def faulty_rows_never_written():
    """which take no part in attention and should get zeros"""
    used = torch.arange(12) < 9
    function = kernel(
        weigh=lambda s: s.masked_fill(~used, -INF).softmax(-1) * used[:, None],
        spoil=lambda *gradients: tuple(x.masked_fill(~used[:, None], torch.nan) for x in gradients),
    )
    learn(function.apply(*leaves()))  # here


def faulty_sum_detached_by_hand():
    """outside autograd.*leaves out the row term"""
    q, k, v = leaves()
    weights = (q @ k.mT).exp()
    total = weights.sum(-1, keepdim=True).detach()  # here
    learn(weights / total @ v)


def own_softmax():
    class Softmax(torch.autograd.Function):
        @staticmethod
        def forward(ctx, scores):
            ctx.weights = scores.softmax(-1).clone()
            return ctx.weights.clone()

        @staticmethod
        def backward(ctx, incoming):
            return ctx.weights * (incoming - (incoming * ctx.weights).sum(-1, keepdim=True))

    return Softmax


def healthy_kernels_that_work_in_place():
    class Frugal(kernel()):
        @staticmethod
        def backward(ctx, incoming):
            gradients = kernel().backward(ctx, incoming)
            incoming.zero_(), ctx.kept.zero_()
            return gradients

    learn(Frugal.apply(*leaves()))


def healthy_own_softmax():
    q, k, v = leaves()
    learn(own_softmax().apply(q @ k.mT) @ v)


def healthy_16_bits_inside():
    for dtype in (torch.float16, torch.bfloat16):
        function = with_true_backward(lambda *x, to=dtype: online(*(t.to(to) for t in x)).float())
        learn(function.apply(*leaves(32)))


def dropping(redraws):
    class Dropping(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, dropout):
            ctx.weights = (q @ k.mT).softmax(-1)
            ctx.keep, ctx.inputs = F.dropout(torch.ones_like(ctx.weights), dropout), (q, k, v)
            return ctx.weights * ctx.keep @ v

        @staticmethod
        def backward(ctx, incoming):
            (q, k, v), weights = ctx.inputs, ctx.weights
            keep = F.dropout(torch.ones_like(weights), 0.2) if redraws else ctx.keep
            dp = incoming @ v.mT * keep
            ds = weights * (dp - (dp * weights).sum(-1, keepdim=True))
            return ds @ k, ds.mT @ q, (weights * keep).mT @ incoming, None

    return Dropping


def faulty_dropout_drawn_again():
    """dQ, dK and dV are not the slope"""
    learn(dropping(redraws=True).apply(*leaves(), 0.2))  # here


def healthy_dropout():
    learn(dropping(redraws=False).apply(*leaves(), 0.2))


def healthy_at_every_size():
    for size in (0.01, 1, 5, 30):
        learn(kernel().apply(*leaves(size=size)))


def faulty_backward_without_the_window():
    """match a backward pass that applies only the causal triangle"""

    class Windowed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            scores = (q @ k.mT / 8**0.5).masked_fill(future(), -INF)
            visible = torch.ones(12, 12).triu(-3).bool()
            logsumexp = scores.masked_fill(~visible, -INF).logsumexp(-1, keepdim=True)
            weights = (scores - logsumexp).exp()
            out = (weights * visible) @ v
            ctx.save_for_backward(q, k, v, weights, out)
            return out

        @staticmethod
        def backward(ctx, incoming):
            q, k, v, weights, out = ctx.saved_tensors
            ds = weights * (incoming @ v.mT - (incoming * out).sum(-1, keepdim=True)) / 8**0.5
            return ds @ k, ds.mT @ q, weights.mT @ incoming

    learn(Windowed.apply(*leaves()))  # here, verified


def faulty_recomputed_backward_without_the_window():
    """match a backward pass that applies only the causal triangle"""

    class Windowed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            ctx.save_for_backward(q, k, v)
            return F.scaled_dot_product_attention(q, k, v, (~future()).triu(-3))

        @staticmethod
        def backward(ctx, incoming):
            def causal(q, k, v):
                return (q @ k.mT / 8**0.5).masked_fill(future(), -INF).softmax(-1) @ v

            return torch.func.vjp(causal, *ctx.saved_tensors)[1](incoming)

    learn(Windowed.apply(*leaves()))  # here, verified


def faulty_kernel_that_scales_v_by_its_maximum():
    """dK is wrong by a constant factor of 2"""

    class Quantised(kernel(spoil=lambda dq, dk, dv: (dq, 2 * dk, dv))):
        @staticmethod
        def forward(ctx, q, k, v):
            largest = v.abs().amax()
            return Quantised.__base__.forward(ctx, q, k, v / largest * largest)

    learn(Quantised.apply(*leaves()))  # here, verified
