"""The largest score and the fully masked rows of a call, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.access import in_float64, leading_axes, without_broadcast

# A bias this low is meant to hide a key. The same value is HIDING_BIAS in kernels/attention.ts.
HIDING_BIAS = -1000.0
SCORES_PER_CALL = 2**26
SCORES_AT_ONCE = 2**22


def measure_scores(
    q: Tensor, k: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> tuple[Json, Tensor]:
    """The `scores` of a `call` event, and the largest of each sample and head.

    `largest` is the greatest magnitude of a row's maximum, which a saved logsumexp must hold.
    """
    by_head = _largest_by_head(q, k, mask, scale, causal)
    if not by_head.isfinite().all():
        q = in_float64(q)
        mask = None if mask is None else without_broadcast(mask).to(q.device)
        by_head = _largest_by_head(q, k.to(q.device), mask, scale, causal)
        by_head = by_head.nan_to_num(torch.finfo(torch.float64).max)
    return {"largest": float(by_head.amax()), "largestIn": int(by_head.argmax())}, by_head


def _largest_by_head(
    q: Tensor, k: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> Tensor:
    peaks = []
    for rows, scores in sampled_scores(q, k, scale, SCORES_PER_CALL):
        bias = bias_of_rows(mask, causal, rows, (q.size(-2), k.size(-2)))
        if bias is None:
            peaks.append(scores.amax(-1).abs().amax(-1))
        else:
            sizes = (scores + bias).amax(-1).abs()
            peaks.append(sizes.masked_fill(bias.amax(-1) <= HIDING_BIAS, 0).amax(-1))
    return torch.stack(peaks).amax(0).flatten()


def sampled_scores(
    q: Tensor, k: Tensor, scale: float, max_scores: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Some queries' positions and scores at a time. Past `max_scores`, they are sampled evenly."""
    if q.dim() > 2 and k.dim() > 2 and 1 < k.size(-3) < q.size(-3):
        k = k.repeat_interleave(q.size(-3) // k.size(-3), dim=-3)
    queries, keys = q.size(-2), k.size(-2)
    per_row = math.prod(leading_axes(q.shape, k.shape)) * keys
    every = min(queries, math.ceil(per_row * queries / max_scores))
    rows = torch.arange((queries - 1) % every, queries, every, device=q.device)
    dtype = torch.promote_types(q.dtype, torch.float32)
    keys_transposed = k.to(dtype).mT
    for chunk in rows.split(max(1, SCORES_AT_ONCE // per_row)):
        yield chunk, (q[..., chunk, :].to(dtype) * scale) @ keys_transposed


def bias_of_rows(
    mask: Tensor | None, causal: bool, rows: Tensor, size: tuple[int, int]
) -> Tensor | None:
    """The mask and the causal triangle as one additive tensor, for some rows."""
    bias = None
    if mask is not None:
        compact = without_broadcast(mask)
        bias = compact.expand(*compact.shape[:-2], *size)[..., rows, :]
        if bias.dtype == torch.bool:
            bias = torch.where(bias, 0.0, -math.inf)
    if causal:
        future = torch.arange(size[1], device=rows.device) > rows[:, None]
        bias = torch.where(future, -math.inf, 0.0 if bias is None else bias)
    return bias


def head_with_live_masked_rows(
    mask: Tensor, causal: bool, keys: int, grad_out: Tensor
) -> int | None:
    """The head with the most fully masked queries that have a nonzero grad_output."""
    compact = torch.atleast_2d(without_broadcast(mask))
    visible = visible_in(compact)
    if causal:
        visible = visible.expand(*visible.shape[:-2], grad_out.size(-2), keys).tril()
    counts = (~visible.any(-1) & grad_out.ne(0).any(-1)).sum(-1).flatten()
    return int(counts.argmax()) if counts.any() else None


def visible_in(mask: Tensor) -> Tensor:
    """Where a boolean or additive mask lets a query see a key."""
    return mask if mask.dtype == torch.bool else mask > HIDING_BIAS
