"""`flash_attn_with_kvcache`, as packed attention over the keys that each sequence will have."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from attnscope.attention_call import (
    AttentionCall,
    Traits,
    Unreadable,
    require_readable,
    scale_or_default,
    sources_of,
)
from attnscope.base.imports import after_import
from attnscope.readers import flash_form
from attnscope.readers.context import ReaderContext
from attnscope.readers.flash_attn import MODULES
from attnscope.tensors.access import unobserved
from attnscope.torch_api.wrapping import wrap

NAME = "flash_attn_with_kvcache"
_TRAITS = Traits("flash-attn", NAME)
KNOWN = {
    *(*flash_form.FORM, *flash_form.HARMLESS, "q", "k_cache", "v_cache", "k", "v"),
    *("cache_seqlens", "cache_batch_idx", "block_table", "page_table", "rotary_interleaved"),
}


def install(context: ReaderContext) -> None:
    steps = context.recorder.steps

    def patch_module(module: ModuleType) -> None:
        if MODULES.fullmatch(module.__name__) and hasattr(module, NAME):
            parameters = list(inspect.signature(getattr(module, NAME)).parameters)
            read = partial(_read, parameters, lambda: steps.is_deep)
            wrap(module, NAME, context.recording(NAME, read))

    after_import("flash_attn_interface", patch_module)
    after_import("*.flash_attn_interface", patch_module, on_reload=True)


def _read(
    parameters: list[str],
    is_deep: Callable[[], bool],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> AttentionCall | None:
    """A light step leaves it alone, since reading it copies the cache."""
    named = {**dict(zip(parameters, args)), **kwargs}
    if not is_deep():
        return None
    flash_form.require_only(named, {*KNOWN, *flash_form.sink_names(named)})
    given = {name: named.get(name) for name in ("q", "k_cache", "v_cache")}
    tensors = {name: t for name, t in given.items() if isinstance(t, Tensor) and t.dim() == 4}
    if len(tensors) < 3:
        return None
    require_readable(tensors)
    q = tensors["q"]
    with unobserved():
        keys, values = (_sequences(named, role, len(q)) for role in "kv")
        packed = {"q": q.flatten(0, 1), "k": torch.cat(keys), "v": torch.cat(values)}
    require_readable(packed)
    offsets = (list(range(0, len(packed["q"]) + 1, q.size(1))), [0, *accumulate(map(len, keys))])
    sinks = flash_form.sink_sources(named, q.size(2))
    return AttentionCall(
        _TRAITS,
        NAME,
        [*sources_of(packed, flash_form.as_one_sample), *sinks],
        scale_or_default(named.get("softmax_scale"), q),
        causal=bool(named.get("causal")),
        grouped=True,
        arrange_out=lambda out: flash_form.as_one_sample(out.flatten(0, 1)),
        facts={"variant": flash_form.variant_of(named, offsets)},
        grad_enabled=False,
    )


def _sequences(named: dict[str, Any], role: str, samples: int) -> list[Tensor]:
    """Each sample's cached rows, and then its new ones, which the call is about to append."""
    cache, new = named[f"{role}_cache"], named.get(role)
    table = next(
        (t for n in ("block_table", "page_table") if (t := named.get(n)) is not None), None
    )
    slots = named.get("cache_batch_idx")
    places = (
        (range(samples) if slots is None else slots.tolist()) if table is None else table.tolist()
    )
    room = cache.size(1) * (1 if table is None else table.size(1))
    given = named.get("cache_seqlens")
    lengths = (
        given.tolist()
        if isinstance(given, Tensor)
        else [room if given is None else given] * samples
    )
    added = 0 if new is None else new.size(1)
    if len(lengths) != samples or not all(0 <= length <= room - added for length in lengths):
        raise Unreadable("arguments", ["cache_seqlens"])
    sequences = []
    for sample, (place, length) in enumerate(zip(places, lengths)):
        # A table's entries past the length may be anything.
        blocks = [place] if table is None else place[: -(-length // cache.size(1))]  # type: ignore[index]
        if not all(0 <= block < len(cache) for block in blocks):
            raise Unreadable("arguments", ["cache_batch_idx" if table is None else "block_table"])
        cached = cache[blocks].flatten(0, 1)[:length]
        sequences.append(cached if new is None else torch.cat([cached, new[sample]]))
    return sequences
