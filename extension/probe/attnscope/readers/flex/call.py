"""`flex_attention`. Its score and mask functions are evaluated into a bias."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import (
    AttentionCall,
    Recovered,
    Traits,
    Unreadable,
    require_readable,
    scale_or_default,
    sources_of,
)
from attnscope.base.fields import Json
from attnscope.readers.flex.tiles import block_size_of, describe_tile_inputs
from attnscope.tensors.access import (
    autocast_dtype_for,
    float64_device,
    in_float64,
    without_broadcast,
)
from attnscope.tensors.scores import HIDING_BIAS

NAME = "flex_attention"
_TRAITS = Traits("flex", NAME, has_measured_mask=True)
_POSITIONAL = (
    "query",
    "key",
    "value",
    "score_mod",
    "block_mask",
    "scale",
    "enable_gqa",
    "return_lse",
    "kernel_options",
)
_MAX_CELLS = 2**28
_TRIAL_SCORES = (0.7, -2.9, 37.0)
_HUGE_SCORE = 2.0**20

Evaluate = Callable[[Callable[..., Tensor]], Tensor]


def read_flex(
    args: tuple[Any, ...], kwargs: dict[str, Any], *, is_compiled: bool, facts: Json
) -> AttentionCall | None:
    """`facts` say how it would be compiled on a GPU, whether or not it `is_compiled` here."""
    named = {**dict(zip(_POSITIONAL, args)), **kwargs}
    tensors = dict(zip("qkv", map(named.get, _POSITIONAL)))
    readable = {role: t for role, t in tensors.items() if isinstance(t, Tensor) and t.dim() == 4}
    if len(readable) < 3:
        return None
    if not torch_api.FLEX.is_on:
        raise Unreadable("turned-off")
    require_readable(readable)
    q = readable["q"]
    scale = scale_or_default(named.get("scale"), q)
    size = (*q.shape[:3], readable["k"].size(2))
    mods = (named.get("score_mod"), named.get("block_mask"))
    return AttentionCall(
        _TRAITS,
        NAME,
        sources_of(readable),
        scale,
        grouped=bool(named.get("enable_gqa", False)),
        autocast_dtype=autocast_dtype_for(q),
        facts={"flex": {**describe_tile_inputs(named, q.device), **facts}},
        recover=partial(_recover, *mods, size, q.device, scale, is_compiled),
        modify_scores=partial(_modify_scores, *mods),
    )


def _modify_scores(
    score_mod: Callable[..., Tensor] | None, block_mask: Any, scores: Tensor, rows: Tensor
) -> Tensor:
    """Both functions work element by element, so indices that broadcast stand in for vmap."""
    samples, heads, _, keys = (torch.arange(size, device=rows.device) for size in scores.shape)
    indices = (samples[:, None, None, None], heads[:, None, None], rows[:, None], keys)
    modified = scores if score_mod is None else score_mod(scores, *indices).expand_as(scores)
    if block_mask is None:
        return modified
    return torch.where(block_mask.mask_mod(*indices), modified, -math.inf)


def _recover(
    score_mod: Callable[..., Tensor] | None,
    block_mask: Any,
    size: tuple[int, ...],
    device: torch.device,
    scale: float,
    is_compiled: bool,
    _: str | None,
) -> Recovered:
    from torch.nn.attention.flex_attention import create_mask

    def evaluate(function: Callable[..., Tensor]) -> Tensor:
        # create_mask indexes captured tensors through a function mode of its own.
        with torch_api.EnableTorchFunction():
            return without_broadcast(create_mask(function, *size, device=device))  # type: ignore[call-arg,misc]

    if math.prod(size) > _MAX_CELLS:
        return Recovered({}, {"isOpaque": True})
    mask: Tensor | None = None
    facts: Json = {}
    if score_mod is not None:
        mask, facts = _read_score_mod(score_mod, evaluate, device, scale)
    if block_mask is not None:
        visible = evaluate(lambda b, h, i, j: block_mask.mask_mod(b, h, i, j)).bool()
        if is_compiled:  # only the compiled kernel skips blocks
            rows, columns = block_size_of(block_mask)
            blocks = block_mask.to_dense().bool()
            blocks = blocks[..., torch.arange(size[2], device=device) // rows, :]
            visible = visible & blocks[..., torch.arange(size[3], device=device) // columns]
        mask = visible if mask is None else torch.where(visible, mask, -math.inf)
    return Recovered({} if mask is None else {"mask": mask}, facts)


def _read_score_mod(
    score_mod: Callable[..., Tensor], evaluate: Evaluate, device: torch.device, scale: float
) -> tuple[Tensor, Json]:
    """Finds `cap * tanh(slope * score / cap) + bias`, or says that the function is not that."""
    dtype = torch.float64 if float64_device(device) == device else torch.float32

    def at(score: float) -> Tensor:
        given = torch.tensor(score, dtype=dtype, device=device)
        return in_float64(evaluate(lambda b, h, i, j: score_mod(given, b, h, i, j)))

    bias = at(0.0)
    visible = bias > HIDING_BIAS

    def rise(score: float) -> Tensor:
        return (at(score) - bias).masked_select(visible)

    stored = bias.float().to(device)
    if not visible.any():
        return stored, {}
    small = 2.0**-6
    slope, limit = float(rise(small)[0]) / small, float(rise(_HUGE_SCORE)[0])
    cap = limit if 0 < limit < slope * _HUGE_SCORE / 2 else None
    if cap:
        slope = cap * math.atanh(min(slope * small / cap, 1 - 1e-12)) / small
    for score in _TRIAL_SCORES:
        expected = cap * math.tanh(slope * score / cap) if cap else slope * score
        if not (rise(score) - expected).abs().max() <= 1e-3 * max(1, abs(expected)):
            return stored, {"isOpaque": True}
    is_unscaled = abs(slope - 1) < 1e-3
    return stored, {
        "scale": scale * (1 if is_unscaled else slope),
        **({"softCap": cap} if cap else {}),
    }
