"""The `flash_attn` library. Its autograd functions share their names across versions."""

from __future__ import annotations

import re
import sys
from typing import Any

from torch import Tensor

from attnscope.attention_call import (
    AttentionCall,
    Source,
    Traits,
    Unreadable,
    require_readable,
    scale_or_default,
)
from attnscope.base.fields import Json, present
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.readers.context import LibraryKernel, ReaderContext
from attnscope.readers.kernel.arguments import parameters_of
from attnscope.tensors.access import Arrange

_TRAITS = Traits("flash-attn", "flash-attn", library="flash-attn", may_assume_strides=True)
_INPUTS = ("q", "k", "v", "qkv", "kv")
_MODULES = (
    "flash_attn.flash_attn_interface",
    "flash_attn_interface",
    "flash_attn_3.flash_attn_interface",
    "flash_attn.cute.interface",
)
_CLASSES = re.compile(r"FlashAttn(Varlen)?(QKVPacked|KVPacked)?Func")
_MODELLED = {
    *_INPUTS,
    *("cu_seqlens", "cu_seqlens_q", "cu_seqlens_k", "max_seqlen", "max_seqlen_q", "max_seqlen_k"),
    *("dropout_p", "softmax_scale", "causal", "window_size", "softcap", "alibi_slopes"),
}
# These choose a schedule or a second result, and do not change the output.
_HARMLESS = {
    *("deterministic", "return_softmax", "return_lse", "is_grad_enabled", "num_splits", "pack_gqa"),
    *("sm_margin", "min_seqlen_k", "scheduler_metadata", "disable_scheduler_metadata"),
    "seqlen_k_per_split",
}


def install(context: ReaderContext) -> None:
    kernel = LibraryKernel("flash_attn", _is_flash_attn, _read, _axis_order_of)
    context.library_kernels.append(kernel)
    for module in _MODULES:
        context.read_function(module, "flash_attn_with_kvcache", _read_with_cache)


def _is_flash_attn(function: type) -> bool:
    """Similar names are no proof: the library's own Triton kernel takes other arguments."""
    is_named = function.__module__ in _MODULES and _CLASSES.fullmatch(function.__name__)
    return bool(is_named) and {"softmax_scale", "causal"} <= set(parameters_of(function))


def _changes_the_result(name: str, value: object) -> bool:
    is_unset = value is None or (isinstance(value, (int, float)) and not value)
    return not (is_unset or name in _MODELLED or name in _HARMLESS)


def _axis_order_of(q: Tensor) -> AxisOrder:
    return AxisOrder(q.dim() - 3, q.dim() - 1)


def _read_with_cache(*_: object) -> AttentionCall:
    raise Unreadable("arguments")


def _read(function: type, named: dict[str, Any]) -> AttentionCall:
    if any(_changes_the_result(name, value) for name, value in named.items()):
        raise Unreadable("arguments")
    tensors = {name: named[name] for name in _INPUTS if isinstance(named.get(name), Tensor)}
    if sorted("".join(tensors)) != ["k", "q", "v"]:
        raise Unreadable("arguments")
    require_readable(tensors)
    offsets = [named.get(f"cu_seqlens_{side}", named.get("cu_seqlens")) for side in "qk"]
    is_packed = offsets[0] is not None

    def arrange(tensor: Tensor) -> Tensor:
        return (tensor[None] if is_packed else tensor).transpose(1, 2)

    def part(index: int) -> Arrange:
        return lambda tensor: arrange(tensor.select(-3, index))

    if any(t.dim() != 4 - is_packed + (len(name) > 1) for name, t in tensors.items()):
        raise Unreadable("arguments")
    sources = [
        Source(t, {name: arrange} if len(name) == 1 else {r: part(i) for i, r in enumerate(name)})
        for name, t in tensors.items()
    ]
    return AttentionCall(
        _TRAITS,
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
