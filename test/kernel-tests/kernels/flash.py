"""FlashAttention in Triton, for any lengths, widths and strides. planted.ts puts faults in it."""

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": 32, "BLOCK_N": 32}),
    triton.Config({"BLOCK_M": 64, "BLOCK_N": 32}),
]
TILE = 64


@triton.jit
def cells(strides, sample, head, rows, dims):
    start = sample * strides[0] + head * strides[1]
    return start + rows[:, None] * strides[2] + dims[None, :] * strides[3]


@triton.jit
def inside(rows, length, dims, width):
    return (rows[:, None] < length) & (dims[None, :] < width)


@triton.autotune(CONFIGS, key=["queries", "keys"])
@triton.jit
def forward_kernel(
    Q, K, V, OUT, LSE, sq, sk, sv, so, heads, group, queries, keys, dim, value_dim, scale,
    CAUSAL: tl.constexpr, DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    sample, head = tl.program_id(1) // heads, tl.program_id(1) % heads
    key_head = head // group
    rows, dims = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, DIM)
    q = tl.load(Q + cells(sq, sample, head, rows, dims), inside(rows, queries, dims, dim), 0.0)
    top = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    out = tl.zeros((BLOCK_M, DIM), tl.float32)
    end = keys
    if CAUSAL:
        end = tl.minimum(keys, (tl.program_id(0) + 1) * BLOCK_M + keys - queries)
    for start in range(0, end, BLOCK_N):
        columns = start + tl.arange(0, BLOCK_N)
        at = cells(sk, sample, key_head, columns, dims)
        k = tl.load(K + at, inside(columns, keys, dims, dim), 0.0)
        at = cells(sv, sample, key_head, columns, dims)
        v = tl.load(V + at, inside(columns, keys, dims, value_dim), 0.0)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(columns[None, :] < keys, scores, float("-inf"))
        if CAUSAL:
            last = rows[:, None] + keys - queries
            scores = tl.where(columns[None, :] <= last, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        weights, shrink = tl.exp(scores - shift[:, None]), tl.exp(top - shift)
        total = total * shrink + tl.sum(weights, 1)
        out = out * shrink[:, None] + tl.dot(weights.to(v.dtype), v)
        top = new_top
    out = out / tl.where(total == 0, 1.0, total)[:, None]
    at = cells(so, sample, head, rows, dims)
    tl.store(OUT + at, out.to(q.dtype), inside(rows, queries, dims, value_dim))
    lse = tl.where(total == 0, float("inf"), top + tl.log(total))
    tl.store(LSE + tl.program_id(1) * queries + rows, lse, rows < queries)


@triton.jit
def score_gradients(q, k, v, grad, lse, delta, rows, columns, queries, keys, scale, CAUSAL):
    visible = (columns[None, :] < keys) & (rows[:, None] < queries)
    if CAUSAL:
        visible = visible & (columns[None, :] <= rows[:, None] + keys - queries)
    weights = tl.where(visible, tl.exp(tl.dot(q, tl.trans(k)) * scale - lse[:, None]), 0.0)
    slopes = weights * (tl.dot(grad, tl.trans(v)) - delta[:, None])
    return weights.to(q.dtype), slopes.to(q.dtype)


@triton.jit
def query_gradient_kernel(
    Q, K, V, GRAD, LSE, DELTA, DQ, sq, sk, sv, sg, sdq, heads, group, queries, keys, dim,
    value_dim, scale, CAUSAL: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    sample, head = tl.program_id(1) // heads, tl.program_id(1) % heads
    rows, dims = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, DIM)
    own, flat = inside(rows, queries, dims, dim), tl.program_id(1) * queries + rows
    q = tl.load(Q + cells(sq, sample, head, rows, dims), own, 0.0)
    wide = inside(rows, queries, dims, value_dim)
    grad = tl.load(GRAD + cells(sg, sample, head, rows, dims), wide, 0.0)
    lse, delta = tl.load(LSE + flat, rows < queries, 0.0), tl.load(DELTA + flat, rows < queries)
    dq = tl.zeros((TILE, DIM), tl.float32)
    for start in range(0, keys, TILE):
        columns = start + tl.arange(0, TILE)
        at = cells(sk, sample, head // group, columns, dims)
        k = tl.load(K + at, inside(columns, keys, dims, dim), other=0.0)
        at = cells(sv, sample, head // group, columns, dims)
        v = tl.load(V + at, inside(columns, keys, dims, value_dim), other=0.0)
        _, slopes = score_gradients(
            q, k, v, grad, lse, delta, rows, columns, queries, keys, scale, CAUSAL
        )
        dq += tl.dot(slopes, k)
    tl.store(DQ + cells(sdq, sample, head, rows, dims), (dq * scale).to(q.dtype), own)


@triton.jit
def key_gradient_kernel(
    Q, K, V, GRAD, LSE, DELTA, DK, DV, sq, sk, sv, sg, sdk, sdv, heads, group, queries, keys, dim,
    value_dim, scale, CAUSAL: tl.constexpr, DIM: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    sample, key_head = tl.program_id(1) // (heads // group), tl.program_id(1) % (heads // group)
    columns, dims = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, DIM)
    of_k, of_v = inside(columns, keys, dims, dim), inside(columns, keys, dims, value_dim)
    k = tl.load(K + cells(sk, sample, key_head, columns, dims), of_k, 0.0)
    v = tl.load(V + cells(sv, sample, key_head, columns, dims), of_v, 0.0)
    dk, dv = tl.zeros((TILE, DIM), tl.float32), tl.zeros((TILE, DIM), tl.float32)
    for member in range(group):
        head = key_head * group + member
        for start in range(0, queries, TILE):
            rows = start + tl.arange(0, TILE)
            at, flat = cells(sq, sample, head, rows, dims), (sample * heads + head) * queries + rows
            q = tl.load(Q + at, inside(rows, queries, dims, dim), 0.0)
            at = cells(sg, sample, head, rows, dims)
            grad = tl.load(GRAD + at, inside(rows, queries, dims, value_dim), 0.0)
            lse, delta = tl.load(LSE + flat, rows < queries), tl.load(DELTA + flat, rows < queries)
            weights, slopes = score_gradients(
                q, k, v, grad, lse, delta, rows, columns, queries, keys, scale, CAUSAL
            )
            dk += tl.dot(tl.trans(slopes), q)
            dv += tl.dot(tl.trans(weights), grad)
    tl.store(DK + cells(sdk, sample, key_head, columns, dims), (dk * scale).to(k.dtype), of_k)
    tl.store(DV + cells(sdv, sample, key_head, columns, dims), dv.to(v.dtype), of_v)


def sizes_of(q, k, v, scale, causal):
    width = max(16, triton.next_power_of_2(max(q.size(3), v.size(3))))
    lengths = q.size(2), k.size(2)
    return q.size(1), q.size(1) // k.size(1), *lengths, q.size(3), v.size(3), scale, causal, width


class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal=False, scale=None):
        scale = q.size(3) ** -0.5 if scale is None else scale
        out = q.new_empty(*q.shape[:3], v.size(3))
        lse = q.new_empty(q.shape[:3], dtype=torch.float32)
        strides = [each.stride() for each in (q, k, v, out)]

        def grid(meta):
            return triton.cdiv(q.size(2), meta["BLOCK_M"]), q.size(0) * q.size(1)

        forward_kernel[grid](q, k, v, out, lse, *strides, *sizes_of(q, k, v, scale, causal))
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.causal, ctx.scale = causal, scale
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, out, lse = ctx.saved_tensors
        delta = (out.float() * grad).sum(-1).contiguous()
        dq, dk, dv = (each.new_empty(each.shape) for each in (q, k, v))
        given = q, k, v, grad, lse, delta
        strides = q.stride(), k.stride(), v.stride(), grad.stride()
        sizes = *sizes_of(q, k, v, ctx.scale, ctx.causal), TILE
        by_query = triton.cdiv(q.size(2), TILE), q.size(0) * q.size(1)
        query_gradient_kernel[by_query](*given, dq, *strides, dq.stride(), *sizes)
        by_key = triton.cdiv(k.size(2), TILE), k.size(0) * k.size(1)
        key_gradient_kernel[by_key](*given, dk, dv, *strides, dk.stride(), dv.stride(), *sizes)
        return dq, dk, dv, None, None
