"""A function that the script has put in the place of `F.scaled_dot_product_attention`."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from attnscope.base.patching import Function
from attnscope.readers.context import Compute, ReaderContext
from attnscope.readers.kernel.arguments import PlainCall
from attnscope.readers.kernel.replacement import ReplacementCheck
from attnscope.readers.sdpa import NAME, POSITIONAL
from attnscope.torch_api import registered
from attnscope.torch_api.wrapping import wrapped
from attnscope.tracing.operation import Operation


def install(context: ReaderContext) -> None:
    """It looks at each operation, since the projections of q and k come before the call."""
    functions = vars(torch.nn.functional)
    # By the id of a function, and of what was put in its place, which holds it.
    recorded = {id(functions[NAME]): functions[NAME]}

    def look(_: Operation, compute: Compute) -> Any:
        current = functions.get(NAME)
        if callable(current):
            if id(current) not in recorded:
                ours = _recorded(context, current)
                recorded[id(current)] = recorded[id(ours)] = ours
            functions[NAME] = recorded[id(current)]
        return compute()

    context.operation_readers.append(look)


def _recorded(context: ReaderContext, replacement: Function) -> Function:
    parameters = list(POSITIONAL)
    with suppress(TypeError, ValueError):  # an extension's function has no signature
        own = inspect.signature(replacement).parameters.values()
        named = [each.name for each in own if each.kind <= each.POSITIONAL_OR_KEYWORD]
        parameters = named if len(named) >= 3 else parameters
    function = replacement.func if isinstance(replacement, partial) else replacement
    name = f"{getattr(function, '__name__', type(function).__name__)} as {NAME}"
    kernel = PlainCall.make(name, parameters, replacement, may_be_wrapper=True)
    check = ReplacementCheck(context, kernel, replacement)
    registered.sdpa_replacements.append(replacement)

    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        returned = context.run_kernel(kernel, original, args, kwargs, sys._getframe(1))
        check.after_call(args, kwargs, sys._getframe(1))
        return returned

    patched = wrapped(replacement, around)
    return patched if inspect.isroutine(replacement) else _with_attributes(patched, replacement)


def _with_attributes(function: Function, owner: object) -> Function:
    """Calls `function`. Its attributes are `owner`'s, which the script may read and set."""

    class Forwarding:
        __call__ = staticmethod(function)

        def __getattr__(self, name: str) -> Any:
            return getattr(owner, name)

        def __setattr__(self, name: str, value: object) -> None:
            setattr(owner, name, value)

    return Forwarding()
