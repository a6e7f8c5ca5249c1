"""What the arguments of FlashAttention's interfaces, and of those modelled on it, mean."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from torch import Tensor

from attnscope.attention_call import Source, Unreadable, sink_source
from attnscope.base.fields import Json, present
from attnscope.readers.kernel.arguments import SINKS

FORM = {"softmax_scale", "causal", "window_size", "softcap", "alibi_slopes"}
# These choose a schedule or a second result, and do not change the output.
HARMLESS = {
    *("deterministic", "return_softmax", "return_lse", "return_softmax_lse", "is_grad_enabled"),
    *("num_splits", "pack_gqa", "sm_margin", "min_seqlen_k", "seqlen_k_per_split", "config"),
    *("scheduler_metadata", "disable_scheduler_metadata", "return_attn_probs"),
}


# Any other feature is off at None or zero.
_OFF = {"cp_world_size": 1}


def given_among(named: dict[str, Any]) -> set[str]:
    return {
        name
        for name, value in named.items()
        if not (value is None or (isinstance(value, (int, float)) and value == _OFF.get(name, 0)))
    }


def require_only(named: dict[str, Any], known: Collection[str]) -> None:
    """An argument that is not known is never ignored."""
    if unknown := given_among(named) - set(known):
        raise Unreadable("arguments", sorted(unknown))


def sink_names(named: dict[str, Any]) -> list[str]:
    return [name for name in given_among(named) if SINKS.search(name)]


def sink_sources(named: dict[str, Any], heads: int) -> list[Source]:
    names = sink_names(named)
    source = sink_source(named[names[0]], [heads]) if len(names) == 1 else None
    if names and source is None:
        raise Unreadable("arguments", names)
    return [source] if source else []


def as_one_sample(tensor: Tensor) -> Tensor:
    """From (tokens, heads, dim)."""
    return tensor[None].transpose(1, 2)


def variant_of(
    named: dict[str, Any], offsets: tuple[list[int], list[int]] | None, corner: str = "bottom-right"
) -> Json:
    sides = [-1 if side is None else int(side) for side in named.get("window_size") or (-1, -1)]
    slopes = named.get("alibi_slopes")
    if offsets and slopes is not None and slopes.dim() > 1:  # by sequence, which packing loses
        raise Unreadable("arguments", ["alibi_slopes"])
    return present(
        {
            "corner": corner,
            "window": None
            if max(sides) < 0
            else {name: n if n >= 0 else 2**31 for name, n in zip(("before", "after"), sides)},
            "softCap": float(named["softcap"]) if (named.get("softcap") or 0) > 0 else None,
            "alibiSlopes": None if slopes is None else slopes.flatten().tolist(),
            "packing": offsets and {"queryOffsets": offsets[0], "keyOffsets": offsets[1]},
        }
    )
