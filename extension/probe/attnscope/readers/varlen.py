"""`torch.nn.attention.varlen.varlen_attn`."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from attnscope.attention_call import (
    AttentionCall,
    Traits,
    Unreadable,
    require_readable,
    scale_or_default,
    sources_of,
)
from attnscope.readers import flash_form
from attnscope.readers.context import ReaderContext
from attnscope.tensors.nested import JaggedItems, condition_of

NAME = "varlen_attn"
_TRAITS = Traits("varlen", NAME)
# The last is an argument of PyTorch 2.10 alone.
POSITIONAL = ("query", "key", "value", "cu_seq_q", "cu_seq_k", "max_q", "max_k", "is_causal")
KNOWN = {*POSITIONAL, "return_aux", "scale", "window_size", "enable_gqa", "num_splits"}


def install(context: ReaderContext) -> None:
    context.read_function("torch.nn.attention.varlen", NAME, _read)


def _read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AttentionCall | None:
    named = {**dict(zip(POSITIONAL, args)), **kwargs}
    flash_form.require_only(named, KNOWN)
    given = dict(zip("qkv", map(named.get, POSITIONAL)))
    tensors = {role: t for role, t in given.items() if isinstance(t, Tensor) and t.dim() == 3}
    if len(tensors) < 3:
        return None
    require_readable(tensors)
    starts = {side: named.get(f"cu_seq_{side}") for side in "qk"}
    if not (isinstance(starts["q"], Tensor) and isinstance(starts["k"], Tensor)):
        raise Unreadable("arguments", ["cu_seq_k"])
    is_causal = tuple(named.get("window_size") or ()) == (-1, 0)
    form = {} if is_causal else named
    call = AttentionCall(
        _TRAITS,
        NAME,
        sources_of(tensors, flash_form.as_one_sample),
        scale_or_default(named.get("scale"), tensors["q"]),
        causal=is_causal or bool(named.get("is_causal")),
        grouped=True,
        arrange_out=flash_form.as_one_sample,
        facts={
            "variant": flash_form.variant_of(form, (starts["q"].tolist(), starts["k"].tolist()))
        },
    )
    for side in "qk":
        longest = named.get(f"max_{side}")
        items = JaggedItems(
            named[f"cu_seq_{side}"], None, len(tensors[side]), longest, "cu_seqlens"
        )
        call.offsets[side] = {"name": f"cu_seq_{side}", "packing": items.describe()}
    call.novelty = tuple(condition_of(each["packing"]) for each in call.offsets.values())
    return call
