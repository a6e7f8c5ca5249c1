"""Recognises attention that is one opaque operator, so that it can be listed as not checked."""

from __future__ import annotations

import sys
from typing import Any

from attnscope import torch_api
from attnscope.experiments.kernel.slots import find_slots, names_attention
from attnscope.readers.context import Compute, ReaderContext
from attnscope.torch_api import internals
from attnscope.tracing.operation import Operation


def install(context: ReaderContext) -> None:
    def read(op: Operation, compute: Compute) -> Any:
        if reason := _unreadable_reason(op):
            context.calls.note_unreadable(str(op.operator or op.name), reason, sys._getframe())
        return compute()

    context.operation_readers.append(read)


def _unreadable_reason(op: Operation) -> str | None:
    if op.name in internals.FUSED_LAYERS:
        return "fast-path"
    if op.operator is None:
        return None
    # A call through `torch.ops.x.y` has not chosen its overload yet.
    names = torch_api.argument_names(getattr(op.operator, "default", op.operator))
    named = {names[at] if at < len(names) else f"#{at}": each for at, each in enumerate(op.args)}
    slots = find_slots({**named, **op.kwargs})
    return "operator" if slots and names_attention(str(op.operator), slots) else None
