"""FlashAttention in Triton, for contiguous inputs whose length is a multiple of the block."""

import torch
import triton
import triton.language as tl


@triton.jit
def cells(block, length, BLOCK: tl.constexpr, DIM: tl.constexpr):
    rows = tl.program_id(1) * length + block * BLOCK + tl.arange(0, BLOCK)
    return rows, rows[:, None] * DIM + tl.arange(0, DIM)[None, :]


@triton.jit
def forward_kernel(Q, K, V, OUT, LSE, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    rows, own = cells(tl.program_id(0), length, BLOCK, DIM)
    q = tl.load(Q + own)
    top = tl.full((BLOCK,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK,), tl.float32)
    out = tl.zeros((BLOCK, DIM), tl.float32)
    for block in range(length // BLOCK):
        columns, other = cells(block, length, BLOCK, DIM)
        scores = tl.dot(q, tl.trans(tl.load(K + other))) * scale
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * shrink + tl.sum(weights, 1)
        out = out * shrink[:, None] + tl.dot(weights.to(q.dtype), tl.load(V + other))
        top = new_top
    tl.store(OUT + own, (out / total[:, None]).to(q.dtype))
    tl.store(LSE + rows, top + tl.log(total))


@triton.jit
def score_gradients(q, k, v, grad, lse, delta, scale):
    weights = tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None])
    slopes = weights * (tl.dot(grad, tl.trans(v)) - delta[:, None]) * scale
    return weights.to(q.dtype), slopes.to(q.dtype)


@triton.jit
def backward_kernel(
    Q, K, V, GRAD, LSE, DELTA, DQ, DK, DV, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr
):
    rows, own = cells(tl.program_id(0), length, BLOCK, DIM)
    q, k, v, grad = tl.load(Q + own), tl.load(K + own), tl.load(V + own), tl.load(GRAD + own)
    lse, delta = tl.load(LSE + rows), tl.load(DELTA + rows)
    dq = tl.zeros((BLOCK, DIM), tl.float32)
    dk = tl.zeros((BLOCK, DIM), tl.float32)
    dv = tl.zeros((BLOCK, DIM), tl.float32)
    for block in range(length // BLOCK):
        others, other = cells(block, length, BLOCK, DIM)
        keys = tl.load(K + other)
        weights, slopes = score_gradients(q, keys, tl.load(V + other), grad, lse, delta, scale)
        dq += tl.dot(slopes, keys)
        queries, grads = tl.load(Q + other), tl.load(GRAD + other)
        weights, slopes = score_gradients(
            queries, k, v, grads, tl.load(LSE + others), tl.load(DELTA + others), scale
        )
        dk += tl.dot(tl.trans(slopes), queries)
        dv += tl.dot(tl.trans(weights), grads)
    tl.store(DQ + own, dq.to(q.dtype))
    tl.store(DK + own, dk.to(q.dtype))
    tl.store(DV + own, dv.to(q.dtype))


def attention(block=32, stages=2, mistake=None):
    """A `mistake` is "no delta", or "strided gradient"."""

    def launch(kernel, q, *tensors):
        samples, heads, length, dim = q.shape
        grid = (length // block, samples * heads)
        kernel[grid](q, *tensors, length, dim**-0.5, BLOCK=block, DIM=dim, num_stages=stages)

    class TritonAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            q, k, v = (each.contiguous() for each in (q, k, v))
            out, lse = torch.empty_like(q), q.new_empty(q.shape[:-1], dtype=torch.float32)
            launch(forward_kernel, q, k, v, out, lse)
            ctx.save_for_backward(q, k, v, out, lse)
            return out

        @staticmethod
        def backward(ctx, grad):
            q, k, v, out, lse = ctx.saved_tensors
            if mistake != "strided gradient":
                grad = grad.contiguous()
            delta = (out.float() * grad).sum(-1).contiguous() * (mistake != "no delta")
            gradients = [torch.empty_like(q) for _ in range(3)]
            launch(backward_kernel, q, k, v, grad, lse, delta, *gradients)
            return tuple(gradients)

    return TritonAttention.apply
