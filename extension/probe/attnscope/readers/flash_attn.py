"""The `flash_attn` library. All its entry points are autograd functions with the same names."""

from __future__ import annotations

import re
import sys
from typing import Any

from torch import Tensor

from attnscope.log import Json, present
from attnscope.readers.kernel_box import KernelBox
from attnscope.readers.kernel_layout import Layout
from attnscope.request import (
    Arrange,
    Request,
    Source,
    Unreadable,
    require_readable,
    scale_or_default,
)

_INPUTS = ("q", "k", "v", "qkv", "kv")
# Arguments of later releases that change the result in ways that the replay lacks.
_UNMODELLED = ("block_table", "page_table", "qv", "seqused_q", "seqused_k", "learnable_sink")


def is_flash_attn(function: type) -> bool:
    return function.__module__.startswith("flash_attn") and function.__name__.startswith(
        "FlashAttn"
    )


def layout_of(box: KernelBox) -> Layout:
    rank = box.given("q").dim()
    return Layout(rank - 3, rank - 1)


def read(function: type, named: dict[str, Any]) -> Request | None:
    tensors = {name: named[name] for name in _INPUTS if isinstance(named.get(name), Tensor)}
    if sorted("".join(tensors)) != ["k", "q", "v"]:
        return None
    require_readable(tensors)
    if any(named.get(name) is not None for name in _UNMODELLED) or named.get("attention_chunk"):
        raise Unreadable("arguments")
    offsets = [named.get(f"cu_seqlens_{side}", named.get("cu_seqlens")) for side in "qk"]
    is_packed = offsets[0] is not None

    def arrange(tensor: Tensor) -> Tensor:
        return (tensor[None] if is_packed else tensor).transpose(1, 2)

    def part(index: int) -> Arrange:
        return lambda tensor: arrange(tensor.select(-3, index))

    if any(t.dim() != 4 - is_packed + (len(name) > 1) for name, t in tensors.items()):
        return None
    sources = [
        Source(t, {name: arrange} if len(name) == 1 else {r: part(i) for i, r in enumerate(name)})
        for name, t in tensors.items()
    ]
    return Request(
        "flash-attn",
        "flash_attn",
        sources,
        scale_or_default(named.get("softmax_scale"), sources[0].tensor),
        causal=bool(named.get("causal")),
        dropout=float(named.get("dropout_p") or 0),
        grouped=True,
        arrange_out=arrange,
        facts={"variant": _variant(function, named, offsets if is_packed else None)},
    )


def _variant(function: type, named: dict[str, Any], offsets: list[Any] | None) -> Json:
    package = sys.modules.get(function.__module__.partition(".")[0])
    version = [int(part) for part in re.findall(r"\d+", getattr(package, "__version__", "3"))]
    sides = [-1 if side is None else int(side) for side in named.get("window_size") or (-1, -1)]
    slopes = named.get("alibi_slopes")
    return present(
        {
            "corner": "top-left" if version < [2, 1] else "bottom-right",
            "window": None
            if max(sides) < 0
            else {name: n if n >= 0 else 2**31 for name, n in zip(("before", "after"), sides)},
            "softCap": float(named["softcap"]) if (named.get("softcap") or 0) > 0 else None,
            "alibiSlopes": None if slopes is None else slopes.flatten().tolist(),
            "packing": offsets
            and {"queryOffsets": offsets[0].tolist(), "keyOffsets": offsets[1].tolist()},
        }
    )
