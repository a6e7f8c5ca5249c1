"""Each head's largest score, entropy and gradient norms, computed on the call's device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.access import leading_axes
from attnscope.tensors.scores import HIDING_BIAS, bias_of_rows, sampled_scores

# Takes the scores of some queries, and those queries' positions. A hidden score is -inf.
ModifyScores = Callable[[Tensor, Tensor], Tensor]


class ScoreForm(NamedTuple):
    """All that decides a call's weights, besides q and k."""

    mask: Tensor | None
    scale: float
    causal: bool
    # As in the `call` event.
    variant: Json
    sinks: Tensor | None = None
    modify: ModifyScores | None = None


def weights_by_head(q: Tensor, k: Tensor, form: ScoreForm, max_scores: int) -> dict[str, Tensor]:
    """Over all samples, and an even sample of the queries.

    `entropy` and `first`, the weight on the first visible key, are means over the queries that
    have a choice of keys. They are -1 where no query has.
    """
    largest, sums = [], []
    for rows, products in sampled_scores(q, k, form.scale, max_scores):
        scores, visible = _masked(products, rows, q.size(-2), form)
        peaks = scores.amax(-1)
        seen = visible.sum(-1).expand_as(peaks)
        largest.append(_by_head(peaks.abs().masked_fill(seen == 0, 0).amax(-1)).amax(0))
        if form.sinks is not None:  # as one more key
            scores = torch.cat([scores, form.sinks.to(scores.dtype).expand(*peaks.shape, 1)], -1)
        weights = scores.softmax(-1)
        first = visible.byte().argmax(-1).expand_as(peaks)[..., None]
        entropy = torch.special.entr(weights).sum(-1)
        by_row = torch.stack([entropy, weights.gather(-1, first)[..., 0], torch.ones_like(peaks)])
        totals = by_row.masked_fill(seen < 2, 0).sum(-1)
        sums.append(torch.stack([_by_head(each).sum(0) for each in totals]))
    total = torch.stack(sums).sum(0)
    entropy, first = torch.where(total[2] > 0, total[:2] / total[2], -1)
    return {"score": torch.stack(largest).amax(0), "entropy": entropy, "first": first}


def largest_of_heads(by_sample_and_head: Tensor, q: Tensor, k: Tensor) -> Tensor:
    return _by_head(by_sample_and_head.view(leading_axes(q.shape, k.shape))).amax(0)


def norm_by_head(gradient: Tensor) -> Tensor:
    """Over all samples. Grouped heads have one norm for the group."""
    wide = torch.promote_types(gradient.dtype, torch.float32)
    norms = torch.linalg.vector_norm(gradient, dim=(-2, -1), dtype=wide)
    by_head: Tensor = torch.linalg.vector_norm(_by_head(norms), dim=0)
    return by_head


def _by_head(by_leading_axes: Tensor) -> Tensor:
    """As (samples, heads). A single leading axis is the samples, as in model/heads.ts."""
    return by_leading_axes.reshape(-1, by_leading_axes.size(-1) if by_leading_axes.dim() > 1 else 1)


def _masked(scores: Tensor, rows: Tensor, queries: int, form: ScoreForm) -> tuple[Tensor, Tensor]:
    """Returns the scores that the softmax gets, and which of them are visible."""
    keys, variant = scores.size(-1), form.variant
    if cap := variant.get("softCap"):
        scores = cap * torch.tanh(scores / cap)
    visible, distance = _span(rows, (queries, keys), form)
    if slopes := variant.get("alibiSlopes"):
        by_head = scores.new_tensor(slopes).view(-1, scores.size(-3), 1, 1)
        scores = scores - by_head * distance.abs()
    if (bias := bias_of_rows(form.mask, False, rows, (queries, keys))) is not None:
        scores, visible = scores + bias, visible & ~(bias <= HIDING_BIAS)
    if form.modify is not None:
        scores = form.modify(scores, rows)
        visible = visible & (scores != -math.inf)
    return scores.masked_fill(~visible, -math.inf), visible


def _span(rows: Tensor, size: tuple[int, int], form: ScoreForm) -> tuple[Tensor, Tensor]:
    """The keys that causality, a window and packing leave, and their distance from the diagonal.

    It follows spanOf in kernels/masking.ts.
    """
    variant = form.variant
    keys = torch.arange(size[1], device=rows.device)
    at_end = int(variant.get("corner") == "bottom-right")
    if packing := variant.get("packing"):
        starts, key_starts = (rows.new_tensor(packing[f"{of}Offsets"]) for of in ("query", "key"))
        item = (torch.bucketize(rows, starts, right=True) - 1).clamp(0, len(starts) - 2)[:, None]
        distance = keys - (rows[:, None] - starts[item + at_end] + key_starts[item + at_end])
        is_in_item = (rows[:, None] >= starts[item]) & (rows[:, None] < starts[item + 1])
        visible = is_in_item & (keys >= key_starts[item]) & (keys < key_starts[item + 1])
    else:
        distance = keys - (rows[:, None] + at_end * (size[1] - size[0]))
        visible = torch.ones_like(distance, dtype=torch.bool)
    if window := variant.get("window"):
        visible = visible & (distance >= -window["before"])
    if form.causal or window:
        visible = visible & (distance <= (0 if form.causal or not window else window["after"]))
    return visible, distance
