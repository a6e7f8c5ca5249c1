"""Recognises attention that is one opaque operator, so that it can be listed as not checked."""

from __future__ import annotations

from attnscope import torch_api
from attnscope.following.operation import Operation
from attnscope.readers.kernel_box import find_slots, names_attention

# The Transformer layers' fast path for evaluation.
_FUSED_LAYERS = ("transformer_encoder_layer_fwd", "native_multi_head_attention")


def unreadable_reason(op: Operation) -> str | None:
    if op.name in _FUSED_LAYERS:
        return "fast-path"
    if op.operator is None:
        return None
    # A call through `torch.ops.x.y` has not chosen its overload yet.
    names = torch_api.argument_names(getattr(op.operator, "default", op.operator))
    named = {names[at] if at < len(names) else f"#{at}": each for at, each in enumerate(op.args)}
    slots = find_slots({**named, **op.kwargs})
    return "operator" if slots and names_attention(str(op.operator), slots) else None
