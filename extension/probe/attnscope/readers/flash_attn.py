"""FlashAttention 2, 3 and 4, and their builds on the Hugging Face hub."""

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
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.readers import flash_form
from attnscope.readers.context import LibraryKernel, ReaderContext
from attnscope.readers.kernel.arguments import parameters_of
from attnscope.tensors.access import Arrange

_TRAITS = Traits("flash-attn", "flash-attn", library="flash-attn", may_assume_strides=True)
_INPUTS = ("q", "k", "v", "qkv", "kv")
MODULES = re.compile(
    r"(flash_attn(_3)?\.)?flash_attn_interface|flash_attn\.cute\.interface"
    # The `kernels` package imports a build under an id that ends in a hash.
    r"|_?(vllm_)?flash_attn\d?_(\w+_)?[\da-f]{7,}\.(flash_attn_)?interface"
)
_CLASSES = re.compile(r"FlashAttn(Varlen)?(QKVPacked|KVPacked)?Func")
KNOWN = {
    *(*_INPUTS, *flash_form.FORM, *flash_form.HARMLESS, "dropout_p", "num_heads_q"),
    *("cu_seqlens", "cu_seqlens_q", "cu_seqlens_k", "max_seqlen", "max_seqlen_q", "max_seqlen_k"),
}
# FlashAttention 4's functions are CuTe code, which only the kernel can run.
_MEASURED = {
    *("mask_mod", "score_mod", "score_mod_bwd", "aux_tensors", "aux_scalars", "attention_chunk"),
    *("block_sparse_tensors", "block_sparse_tensors_bwd"),
}


def install(context: ReaderContext) -> None:
    kernel = LibraryKernel("flash_attn", _is_flash_attn, _read, _axis_order_of, _needs_experiments)
    context.library_kernels.append(kernel)


def _is_flash_attn(function: type) -> bool:
    """Similar names are no proof: the library's own Triton kernel takes other arguments."""
    is_named = _CLASSES.fullmatch(function.__name__) and MODULES.fullmatch(function.__module__)
    return bool(is_named) and {"softmax_scale", "causal"} <= set(parameters_of(function))


def _known_among(named: dict[str, Any]) -> set[str]:
    return {*KNOWN, *flash_form.sink_names(named)}


def _needs_experiments(named: dict[str, Any]) -> bool:
    others = flash_form.given_among(named) - _known_among(named)
    return bool(others) and others <= _MEASURED


def _axis_order_of(q: Tensor) -> AxisOrder:
    return AxisOrder(q.dim() - 3, q.dim() - 1)


def _read(function: type, named: dict[str, Any]) -> AttentionCall:
    flash_form.require_only(named, _known_among(named))
    tensors = {name: named[name] for name in _INPUTS if isinstance(named.get(name), Tensor)}
    if sorted("".join(tensors)) != ["k", "q", "v"]:
        raise Unreadable("arguments", list(tensors))
    require_readable(tensors)
    starts = [named.get(f"cu_seqlens_{side}", named.get("cu_seqlens")) for side in "qk"]
    is_packed = starts[0] is not None
    if is_packed != (starts[1] is not None):
        raise Unreadable("arguments", ["cu_seqlens_q" if is_packed else "cu_seqlens_k"])

    def arrange(tensor: Tensor) -> Tensor:
        return (tensor[None] if is_packed else tensor).transpose(1, 2)

    sources = [
        Source(tensor, _views(name, tensor, 4 - is_packed, named.get("num_heads_q"), arrange))
        for name, tensor in tensors.items()
    ]
    q = sources[0].views["q"](sources[0].tensor.detach())
    offsets = (starts[0].tolist(), starts[1].tolist()) if is_packed else None  # type: ignore[union-attr]
    return AttentionCall(
        _TRAITS,
        "flash_attn",
        [*sources, *flash_form.sink_sources(named, q.size(1))],
        scale_or_default(named.get("softmax_scale"), q),
        causal=bool(named.get("causal")),
        dropout=float(named.get("dropout_p") or 0),
        grouped=True,
        arrange_out=arrange,
        facts={"variant": flash_form.variant_of(named, offsets, _corner_of(function))},
    )


def _views(
    roles: str, tensor: Tensor, axes: int, query_heads: int | None, arrange: Arrange
) -> dict[str, Arrange]:
    def stacked(index: int) -> Arrange:
        return lambda whole: arrange(whole.select(-3, index))

    def side_by_side(index: int, heads: int) -> Arrange:
        shared = (tensor.size(-2) - heads) // 2
        return lambda whole: arrange(whole.split([heads, shared, shared], -2)[index])

    if len(roles) == 1 and tensor.dim() == axes:
        return {roles: arrange}
    if len(roles) > 1 and tensor.dim() == axes + 1:
        return {role: stacked(at) for at, role in enumerate(roles)}
    if roles == "qkv" and tensor.dim() == axes and query_heads:
        return {role: side_by_side(at, query_heads) for at, role in enumerate(roles)}
    raise Unreadable("arguments", [roles])


def _corner_of(function: type) -> str:
    is_second = function.__module__ == "flash_attn.flash_attn_interface"
    version = getattr(sys.modules.get("flash_attn"), "__version__", "3") if is_second else "3"
    is_old = [int(part) for part in re.findall(r"\d+", version)] < [2, 1]
    return "top-left" if is_old else "bottom-right"
