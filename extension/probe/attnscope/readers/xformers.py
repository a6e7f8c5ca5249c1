"""xformers' `memory_efficient_attention`."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope.attention_call import (
    AttentionCall,
    Recovered,
    Traits,
    require_readable,
    scale_or_default,
    sources_of,
)
from attnscope.base.fields import Json
from attnscope.experiments.trials import attempt, gradients_of
from attnscope.readers.context import ReaderContext
from attnscope.tensors.access import is_plain
from attnscope.tensors.nested import JaggedItems, condition_of

NAME = "memory_efficient_attention"
_MODULE = "xformers.ops.fmha"
_TRAITS = Traits("xformers", "xformers", library="xformers", may_assume_strides=True)
_POSITIONAL = ("query", "key", "value", "attn_bias", "p", "scale")
_MAX_CELLS = 2**28


def install(context: ReaderContext) -> None:
    context.read_function(_MODULE, NAME, _read)


def _arrange(tensor: Tensor) -> Tensor:
    """From (batch, sequence, [groups,] [heads,] dim)."""
    return tensor.movedim(1, -2)


def _read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AttentionCall | None:
    named = {**dict(zip(_POSITIONAL, args)), **kwargs}
    given = dict(zip("qkv", map(named.get, _POSITIONAL)))
    tensors = {role: t for role, t in given.items() if isinstance(t, Tensor) and t.dim() > 2}
    if len(tensors) < 3:
        return None
    bias = named.get("attn_bias")
    if bias is not None and is_plain(bias):
        tensors["mask"] = bias
    require_readable(tensors)
    q, k = tensors["q"], tensors["k"]
    call = AttentionCall(
        _TRAITS,
        NAME,
        sources_of(tensors, _arrange),
        scale_or_default(named.get("scale"), q),
        dropout=float(named.get("p") or 0),
        arrange_out=_arrange,
    )
    if type(bias).__name__ == "LowerTriangularMask":
        call.causal = True
    elif bias is not None and "mask" not in tensors:
        size = (*_arrange(q).shape[:-1], k.size(1))
        call.recover = partial(_materialise, bias, size, q.device)
        call.facts["biasClass"] = type(bias).__name__
        _note_blocks(call, bias, {"q": q.size(1), "k": k.size(1)})
    elif "mask" in tensors:
        call.retry = partial(_with_padded_bias, named)
    return call


def _note_blocks(call: AttentionCall, bias: Any, rows: dict[str, int]) -> None:
    for side, total in rows.items():
        info = getattr(bias, f"{side}_seqinfo", None)
        # Its subclasses describe padded or scattered keys, which leave gaps on purpose.
        if info is not None and type(info).__name__ == "_SeqLenInfo":
            items = JaggedItems(info.seqstart, None, total, info.max_seqlen, "cu_seqlens")
            call.offsets[side] = {"name": f"{side}_seqinfo", "packing": items.describe()}
    call.novelty = tuple(condition_of(each["packing"]) for each in call.offsets.values())


def _with_padded_bias(named: dict[str, Any]) -> list[Json]:
    def call() -> Json:
        inputs = {name: named[name].detach().requires_grad_() for name in _POSITIONAL[:3]}
        bias = named["attn_bias"].detach().requires_grad_(named["attn_bias"].requires_grad)
        keys = bias.size(-1)
        padded = torch.nn.functional.pad(bias.contiguous(), (0, -keys % 8 or 8))[..., :keys]
        attend = getattr(sys.modules[_MODULE], NAME)
        out = attend(**{**named, **inputs, "attn_bias": padded})
        gradients = gradients_of([out], list(inputs.values()))
        return {} if all(each.isfinite().all() for each in gradients) else {"nonfinite": True}

    return [attempt("padded-bias", call)]


def _materialise(
    bias: Any, size: tuple[int, ...], device: torch.device, _: str | None
) -> Recovered:
    """Only a bias that holds a tensor differs from head to head."""
    shape = size if "TensorBias" in type(bias).__name__ else size[-2:]
    if torch.Size(shape).numel() > _MAX_CELLS or "Paged" in type(bias).__name__:
        return Recovered({}, {"isOpaque": True})
    return Recovered({"mask": bias.materialize(shape, device=device).float()})
