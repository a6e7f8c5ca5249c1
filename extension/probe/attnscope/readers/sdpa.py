"""`F.scaled_dot_product_attention`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import (
    AttentionCall,
    Traits,
    require_readable,
    scale_or_default,
    sources_of,
)
from attnscope.experiments.call.dropout import DropoutDraw
from attnscope.experiments.runner import Runner
from attnscope.readers import sdpa_dtensor, sdpa_nested
from attnscope.readers.context import ReaderContext
from attnscope.tensors.access import autocast_dtype_for
from attnscope.tensors.dtensor import is_dtensor
from attnscope.torch_api.wrapping import wrap

NAME = "scaled_dot_product_attention"
TRAITS = Traits("sdpa", NAME, library="torch", uses_sdpa_backends=True)
POSITIONAL = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_SWITCHES: dict[str, Callable[[], bool]] = {
    "flash": torch.backends.cuda.flash_sdp_enabled,
    "efficient": torch.backends.cuda.mem_efficient_sdp_enabled,
    "cudnn": torch.backends.cuda.cudnn_sdp_enabled,
    "math": torch.backends.cuda.math_sdp_enabled,
}


def install(context: ReaderContext) -> None:
    if not torch_api.SDPA.is_on:
        return
    # Tensor subclasses recognise the function by identity, some under each of its two names.
    owner = torch_api.sdpa.owner if torch_api.sdpa else torch.nn.functional
    read = partial(_read, context.runner)
    patched = wrap(owner, NAME, context.recording(NAME, read, may_repeat=True))
    torch.nn.functional.scaled_dot_product_attention = patched
    torch_api.register_builtin(patched, "aten::scaled_dot_product_attention")


def _read(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> AttentionCall | None:
    """None where PyTorch is about to refuse the arguments with its own TypeError."""
    named = dict(zip(POSITIONAL, args), **kwargs)
    q, k, v, mask = map(named.get, POSITIONAL[:4])
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        return None
    tensors = {"q": q, "k": k, "v": v}
    is_lower_right = mask is not None and not is_dtensor(q) and _is_fused_lower_right(q, mask)
    if mask is not None and not is_lower_right:
        if not isinstance(mask, Tensor):
            return None
        tensors["mask"] = mask
    given, is_distributed = tensors, any(map(is_dtensor, tensors.values()))
    if is_distributed:
        tensors = sdpa_dtensor.local_inputs(given)
    has_items = q.is_nested or k.is_nested or v.is_nested
    (sdpa_nested.require_packable if has_items else require_readable)(tensors)
    call = AttentionCall(
        TRAITS,
        NAME,
        sources_of(tensors),
        scale_or_default(named.get("scale"), q),
        causal=bool(named.get("is_causal", False)),
        dropout=float(named.get("dropout_p", 0.0)),
        grouped=bool(named.get("enable_gqa", False)),
        autocast_dtype=autocast_dtype_for(q),
        facts={"enabled": _enabled_backends()},
    )
    if is_distributed:  # whose dropout draws from a generator of its own
        sdpa_dtensor.arrange_locally(call, given)
    elif is_lower_right:
        call.causal = True
        call.facts["variant"] = {"corner": "bottom-right"}
    elif has_items:
        sdpa_nested.pack(call, tensors)
    elif call.dropout and DropoutDraw.is_repeatable(q.device, call.dropout):
        dtype = q.dtype if q.dtype == torch.float64 else call.autocast_dtype or q.dtype
        draw = DropoutDraw(tensors, dtype, call.dropout, call.causal)
        call.recover = partial(draw.recover, runner)
    return call


def _is_fused_lower_right(q: Tensor, bias: Any) -> bool:
    """On a GPU, `causal_lower_right` calls a kernel directly, and not this function again."""

    if type(bias).__name__ != "CausalBias" or not q.is_cuda:
        return False
    return bool(bias.variant.name == "LOWER_RIGHT" and bias.seq_len_q != bias.seq_len_kv)


def _enabled_backends() -> list[str]:
    """What `sdpa_kernel` has left switched on. The switches work without a GPU too."""
    return [name for name, is_enabled in _SWITCHES.items() if is_enabled()]
