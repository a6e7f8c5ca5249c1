"""A function that the script has put in the place of `F.scaled_dot_product_attention`."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from typing import Any

import torch

from attnscope.base.patching import Function
from attnscope.readers.context import Compute, ReaderContext
from attnscope.readers.kernel.arguments import PlainCall
from attnscope.readers.sdpa import NAME
from attnscope.torch_api.wrapping import wrapped
from attnscope.tracing.operation import Operation

_PARAMETERS = ["query", "key", "value", "attn_mask", "dropout_p", "is_causal"]


def install(context: ReaderContext) -> None:
    """It looks at each operation, since the projections of q and k come before the call."""
    functions = vars(torch.nn.functional)
    seen = [functions[NAME]]

    def look(_: Operation, compute: Compute) -> Any:
        current = functions.get(NAME)
        if current is not seen[-1] and inspect.isroutine(current) and current not in seen:
            functions[NAME] = _recorded(context, current)
            seen.append(functions[NAME])
        return compute()

    context.operation_readers.append(look)


def _recorded(context: ReaderContext, replacement: Function) -> Function:
    parameters = _PARAMETERS
    with suppress(TypeError, ValueError):  # an extension's function has no signature
        own = inspect.signature(replacement).parameters.values()
        named = [each.name for each in own if each.kind <= each.POSITIONAL_OR_KEYWORD]
        parameters = named if len(named) >= 3 else parameters
    name = f"{getattr(replacement, '__name__', 'a function')} as {NAME}"
    kernel = PlainCall.make(name, parameters, replacement, may_be_wrapper=True)

    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return context.run_kernel(kernel, original, args, kwargs, sys._getframe(1))

    return wrapped(replacement, around)
