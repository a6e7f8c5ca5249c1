"""Kernels with one part swapped out."""

import torch


def kernel(weigh=lambda s: s.softmax(-1), spoil=lambda *gradients: gradients, saves=True, cap=None):
    """`weigh` turns scores into weights, and `spoil` has the last word on dq, dk and dv."""

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            scores = q @ k.mT * q.size(-1) ** -0.5
            weights = weigh(cap * (scores / cap).tanh() if cap else scores)
            out = weights @ v
            ctx.kept = out if not saves else out.clone()
            ctx.save_for_backward(q, k, v, weights)
            return out

        @staticmethod
        def backward(ctx, incoming):
            q, k, v, weights = ctx.saved_tensors
            delta = (incoming * ctx.kept).sum(-1, keepdim=True)
            ds = weights * (incoming @ v.mT - delta) * q.size(-1) ** -0.5
            return spoil(ds @ k, ds.mT @ q, weights.mT @ incoming)

    return Attention


def with_true_backward(compute):
    """Any forward pass, with autograd's derivative of it."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, causal=None, scale=None):
            ctx.save_for_backward(q, k, v)
            return compute(q, k, v)

        @staticmethod
        def backward(ctx, incoming):
            _, pull_back = torch.func.vjp(compute, *ctx.saved_tensors)
            return (*pull_back(incoming), None, None)[: len(ctx.needs_input_grad)]

    return Fused


def online(q, k, v, tile=8, rescales=("sum", "out")):
    peak = torch.full_like(q[..., :1], -torch.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for keys, values in zip(k.split(tile, -2), v.split(tile, -2)):
        scores = q @ keys.mT * q.size(-1) ** -0.5
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True)).detach()
        carry, weights = (peak - new_peak).exp(), (scores - new_peak).exp()
        total = total * (carry if "sum" in rescales else 1) + weights.sum(-1, keepdim=True)
        out = out * (carry if "out" in rescales else 1) + weights @ values
        peak = new_peak
    return out / total
