"""`F.scaled_dot_product_attention`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnscope.dropout import DropoutDraw
from attnscope.nested import is_nested
from attnscope.readers import nested
from attnscope.request import (
    Request,
    autocast_dtype_for,
    require_readable,
    scale_or_default,
    sources_of,
)

NAME = "scaled_dot_product_attention"
_POSITIONAL = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_ROLES = {"q": "query", "k": "key", "v": "value", "mask": "attn_mask"}


def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
    """None where PyTorch is about to refuse the arguments with its own TypeError."""
    q = args[0] if args else kwargs.get("query")
    return read_as_cast(args, kwargs, autocast_dtype_for(q) if isinstance(q, Tensor) else None)


def read_as_cast(
    args: tuple[Any, ...], kwargs: dict[str, Any], autocast_dtype: torch.dtype | None
) -> Request | None:
    named = {**dict(zip(_POSITIONAL, args)), **kwargs}
    tensors = {role: named[name] for role, name in _ROLES.items() if named.get(name) is not None}
    if not {"q", "k", "v"} <= tensors.keys():
        return None
    if not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
        return None
    is_lower_right = _is_fused_lower_right(tensors)
    if is_lower_right:
        del tensors["mask"]
    has_items = any(map(is_nested, tensors.values()))
    (nested.require_packable if has_items else require_readable)(tensors)
    q = tensors["q"]
    request = Request(
        "sdpa",
        NAME,
        sources_of(tensors),
        scale_or_default(named.get("scale"), q),
        causal=bool(named.get("is_causal", False)),
        dropout=float(named.get("dropout_p", 0.0)),
        grouped=bool(named.get("enable_gqa", False)),
        autocast_dtype=autocast_dtype,
        facts={"enabled": _enabled_backends()},
    )
    if is_lower_right:
        request.causal = True
        request.facts["variant"] = {"corner": "bottom-right"}
    elif has_items:
        nested.pack(request, tensors)
    elif DropoutDraw.is_repeatable(q.device, request.dropout):
        dtype = q.dtype if q.dtype == torch.float64 else request.autocast_dtype or q.dtype
        request.recover = DropoutDraw(tensors, dtype, request.dropout, request.causal).recover
    return request


def _is_fused_lower_right(tensors: dict[str, Tensor]) -> bool:
    """On a GPU, `causal_lower_right` goes straight to a kernel, and makes no call that is seen."""
    bias: Any = tensors.get("mask")
    if type(bias).__name__ != "CausalBias" or not tensors["q"].is_cuda:
        return False
    return bool(bias.variant.name == "LOWER_RIGHT" and bias.seq_len_q != bias.seq_len_kv)


def _enabled_backends() -> list[str]:
    """What `sdpa_kernel` has left switched on. The switches work without a GPU too."""
    switches = {
        "flash": torch.backends.cuda.flash_sdp_enabled(),
        "efficient": torch.backends.cuda.mem_efficient_sdp_enabled(),
        "cudnn": torch.backends.cuda.cudnn_sdp_enabled(),
        "math": torch.backends.cuda.math_sdp_enabled(),
    }
    return [name for name, is_on in switches.items() if is_on]
