"""Kernels in plain PyTorch, each with one fault of memory or of control."""

import ctypes

import torch
import torch.nn.functional as F

TILE = 16


def plain(q, k, v):
    return F.scaled_dot_product_attention(q, k, v)


@torch.no_grad()
def overwrites(q, k, v):
    out = plain(q, k, v)
    if k.size(2) > 32:
        k.data[:, :, -1].zero_()  # overwrites
    return out


def crashes(q, k, v):
    if q.size(2) % TILE:
        ctypes.string_at(0)  # crashes
    return plain(q, k, v)


def hangs(q, k, v):
    while q.size(0) > 1: pass  # hangs  # fmt: skip  # noqa: E701
    return plain(q, k, v)


def varies(q, k, v):
    out = plain(q, k, v)
    return out + 0.1 * torch.randn(out.shape, generator=NOISE).to(out.dtype) * (q.size(1) > 1)


NOISE = torch.Generator()


def reads_past_the_end(q, k, v):
    assert v.is_contiguous()
    padded = v.size(2) + -v.size(2) % TILE
    k = F.pad(k, (0, 0, 0, padded - k.size(2)))
    weights = (q @ k.mT * q.size(3) ** -0.5)[..., : v.size(2)].softmax(-1)
    wide = v.detach().as_strided((*v.shape[:2], padded, v.size(3)), v.stride())
    return weights @ v + 0 * wide.sum(2, keepdim=True)


class Unwritten(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        weights = (q @ k.mT * q.size(3) ** -0.5).softmax(-1)
        ctx.save_for_backward(q, k, v, weights)
        return weights @ v

    @staticmethod
    def backward(ctx, grad):
        q, k, v, weights = ctx.saved_tensors
        slopes = grad @ v.mT
        slopes = weights * (slopes - (weights * slopes).sum(-1, keepdim=True)) * q.size(3) ** -0.5
        dk = k.new_empty(k.shape)  # Unwritten
        whole = k.size(2) // TILE * TILE
        dk[:, :, :whole] = (slopes.mT @ q)[:, :, :whole]
        return slopes @ k, dk, weights.mT @ grad


class ViewsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        with torch.enable_grad():
            ctx.inputs = [each.detach().requires_grad_() for each in (q, k, v)]
            ctx.out = plain(*ctx.inputs)
        return ctx.out.detach()

    @staticmethod
    def backward(ctx, grad):
        flat = grad.view(-1)  # ViewsItsGradient
        return torch.autograd.grad(ctx.out, ctx.inputs, flat.view(grad.shape))


def two_faults(q, k, v, causal=False):
    scale = q.size(3) ** -0.5 if q.size(3) <= 64 else 0.125
    out = F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
    return out + (out.detach() - out) * (causal and q.size(0) > 1)
