"""Correct attention, written in many ways, on a seeded spread of inputs; and slightly wrong."""

import functools
import math
import os
import random

import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope.experiments.kernel.kernel import Kernel

CALLS = int(os.environ.get("ATTNSCOPE_CALLS", "4"))
SITES = []
DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def scores_of(q, k, causal, product=torch.matmul):
    scores = product(q, k.mT) * q.size(-1) ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf) if causal else scores


def kernel(forward, backward):
    return functools.partial(run_kernel, forward, backward)


def run_kernel(forward, backward, q, k, v, causal):
    """`forward` gives the output and one tensor to save. k and v are repeated for their group."""

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, causal):
            ctx.group, ctx.causal = q.size(1) // k.size(1), causal
            k, v = (each.repeat_interleave(ctx.group, 1) for each in (k, v))
            out, saved = forward(q, k, v, causal)
            ctx.save_for_backward(q, k, v, out, saved)
            return out

        @staticmethod
        def backward(ctx, incoming):
            dq, *shared = backward(*ctx.saved_tensors, incoming, ctx.causal)
            dk, dv = (each.unflatten(1, (-1, ctx.group)).sum(2) for each in shared)
            return (*(each.to(incoming.dtype) for each in (dq, dk, dv)), None)

    return Attention.apply(q, k, v, causal)


def gradients(q, k, v, weights, row_term, incoming, product=torch.matmul):
    ds = weights * (product(incoming, v.mT) - row_term) * q.size(-1) ** -0.5
    return product(ds, k), product(ds.mT, q), product(weights.mT, incoming)


def softmax_forward(q, k, v, causal):
    weights = scores_of(q, k, causal).softmax(-1)
    return weights @ v, weights


def softmax_backward(q, k, v, out, weights, incoming, causal):
    return gradients(q, k, v, weights, (incoming * out).sum(-1, keepdim=True), incoming)


def logsumexp_forward(q, k, v, causal):
    scores = scores_of(q, k, causal)
    logsumexp = scores.logsumexp(-1, keepdim=True)
    return (scores - logsumexp).exp() @ v, logsumexp


def logsumexp_backward(q, k, v, out, logsumexp, incoming, causal):
    weights = (scores_of(q, k, causal) - logsumexp).exp()
    return softmax_backward(q, k, v, out, weights, incoming, causal)


def online_forward(q, k, v, causal):
    """Its running sums are in the inputs' dtype."""
    peak = torch.full_like(q[..., :1], -math.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for scores, values in zip(scores_of(q, k, causal).split(16, -1), v.split(16, -2)):
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        carry, weights = (peak - new_peak).exp(), (scores - new_peak).exp()
        total = total * carry + weights.sum(-1, keepdim=True)
        out, peak = out * carry + weights @ values, new_peak
    return out / total, peak + total.log()


def accumulating(narrow):
    """As Triton kernels do: float32 throughout, but for the operands of products."""

    def product_like(like):
        return lambda a, b: narrow(a, like) @ narrow(b, like)

    def forward(q, k, v, causal):
        scores = scores_of(q, k, causal, product_like(q))
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        out = product_like(q)(weights, v) / weights.sum(-1, keepdim=True)
        return out.to(q.dtype), scores.logsumexp(-1, keepdim=True)

    def backward(q, k, v, out, logsumexp, incoming, causal):
        weights = (scores_of(q, k, causal, product_like(q)) - logsumexp).exp()
        row_term = (incoming.float() * out.float()).sum(-1, keepdim=True)
        return gradients(q, k, v, weights, row_term, incoming, product_like(q))

    return forward, backward


def to_dtype(values, like):
    return values.to(like.dtype).float()


def to_tensorfloat(values, _like):
    return (values.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


def fused_forward(q, k, v, causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal), q.new_zeros(1)


def recomputing_backward(q, k, v, out, _saved, incoming, causal):
    weights = scores_of(q, k, causal).softmax(-1)
    return softmax_backward(q, k, v, out, weights, incoming, causal)


def sdpa(q, k, v, causal, dropout=0.0):
    return F.scaled_dot_product_attention(q, k, v, None, dropout, causal, enable_gqa=True)


def by_hand(q, k, v, causal):
    k, v = (each.repeat_interleave(q.size(1) // k.size(1), 1) for each in (k, v))
    return scores_of(q, k, causal).softmax(-1) @ v


def inputs(chance, dtype):
    """Real q, k and v have a mean, a few large features, and padding that repeats."""
    length, dim = chance.choice((1, 2, 3, 9, 33, 64, 130)), chance.choice((8, 24, 64))
    size = chance.choice((0.05, 1, 1, 2, 4, 12))
    mean = chance.choice((0, 0, 1, 4)) if size < 4 else 0
    features = torch.ones(dim)
    features[0] = chance.choice((1, 1, 8)) if size < 2 else 1
    padded = length // 2 if chance.random() < 0.25 else length
    shared = chance.choice((1, 2))
    made = []
    for heads, factor in ((2, size), (shared, size), (shared, 1)):
        values = torch.randn(2, heads, length, dim) + mean * torch.randn(1, heads, 1, dim)
        values[..., padded:, :] = values[..., -1:, :].clone()
        made.append((values * features * factor).to(dtype).requires_grad_())
    return made


def new_site(attend):
    """A module of its own makes each call a site, and so kept."""
    SITES.append(type("Site", (torch.nn.Module,), {"forward": lambda _, *x: attend(*x)})())
    return SITES[-1]


def spread(attend, dtypes=DTYPES):
    chance = random.Random(0)
    for dtype in dtypes:
        for _ in range(CALLS):
            out = new_site(attend)(*inputs(chance, dtype), chance.random() < 0.5)
            rows = 1 if chance.random() < 0.3 else out.size(-2)  # as after mean pooling
            (out.float() * torch.randn(2, 2, rows, out.size(-1))).sum().backward()


def spoiled_kernels(spoil):
    """Each way of writing a bfloat16 kernel, on plain random inputs, with dK spoiled."""
    ways = (
        (softmax_forward, softmax_backward),
        accumulating(to_dtype),
        (fused_forward, recomputing_backward),
    )
    for forward, backward in ways:

        def spoiled(*given, backward=backward):
            dq, dk, dv = backward(*given)
            return dq, spoil(dk.float()), dv

        for length, dim, causal in ((16, 8, False), (33, 16, True), (64, 32, False), (128, 64, True)):
            given = [torch.randn(2, 2, length, dim).bfloat16().requires_grad_() for _ in "qkv"]
            out = new_site(kernel(forward, spoiled))(*given, causal)
            (out.float() * torch.randn(out.shape)).sum().backward()


def faulty_dk_too_large():
    spoiled_kernels(lambda dk: dk * 1.03)


def faulty_dk_too_large_beside_another_forward():
    def forward(q, k, v, causal):
        out, weights = softmax_forward(q, k, v, causal)
        return 2 * out * torch.linspace(0.5, 1.5, out.size(-1)).to(out.dtype), weights

    def backward(q, k, v, out, weights, incoming, causal):
        incoming = 2 * incoming * torch.linspace(0.5, 1.5, out.size(-1)).to(out.dtype)
        dq, dk, dv = softmax_backward(q, k, v, weights @ v, weights, incoming, causal)
        return dq, 1.05 * dk, dv

    given = [torch.randn(2, 2, 64, 32).bfloat16().requires_grad_() for _ in "qkv"]
    out = kernel(forward, backward)(*given, False)
    (out.float() * torch.randn(out.shape)).sum().backward()


def with_means(mean, size=1):
    """A mean in k and v cancels in dQ, and leaves its rounding."""
    q, k, v = (torch.randn(1, 2, 64, 32) for _ in "qkv")
    return [each.bfloat16().requires_grad_() for each in (size * q, size * k + mean, v + mean)]


def faulty_factors_under_the_noise_of_other_kernels():
    forward, backward = accumulating(to_dtype)
    for given, factors in ((with_means(0, 2), (1, 1.03, 1)), (with_means(12), (0, 1, 1))):

        def spoiled(*saved, factors=factors):
            return [each * factor for each, factor in zip(backward(*saved), factors)]

        out = new_site(kernel(forward, spoiled))(*given, True)
        out.backward(torch.randn_like(out))


def faulty_swamped_by_means():
    out = sdpa(*with_means(20), True)
    out.backward(torch.randn_like(out))


def healthy_means_on_math():
    with sdpa_kernel(SDPBackend.MATH):
        faulty_swamped_by_means()


def healthy_means_with_large_errors():
    out = sdpa(*with_means(5), True)
    out.backward(torch.randn_like(out))


def faulty_dk_noisy():
    spoiled_kernels(lambda dk: dk * (1 + 0.03 * torch.randn(dk.shape)))


def healthy_fused():
    spread(sdpa)


def healthy_math_with_dropout():
    with sdpa_kernel(SDPBackend.MATH):
        spread(lambda *given: sdpa(*given, dropout=0.2))


def healthy_by_hand():
    spread(by_hand)


def healthy_by_hand_under_autocast():
    spread(torch.autocast("cpu", torch.bfloat16)(by_hand), [torch.float32])


def healthy_saved_softmax():
    spread(kernel(softmax_forward, softmax_backward))


def healthy_saved_logsumexp():
    spread(kernel(logsumexp_forward, logsumexp_backward))


def healthy_online_softmax():
    spread(kernel(online_forward, logsumexp_backward))


def healthy_float32_accumulation():
    spread(kernel(*accumulating(to_dtype)))


def healthy_fused_forward_and_plain_backward():
    spread(kernel(fused_forward, recomputing_backward))


def healthy_tensorfloat():
    Kernel.epsilon = torch.finfo(torch.float16).eps  # as the probe has it on CUDA
    spread(kernel(*accumulating(to_tensorfloat)), [torch.float32])
