"""Puts a function of the probe's around one of PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.fx.traceback
import torch.jit._builtins
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._guards import CompileContext

Function = Callable[..., Any]


def wrap(owner: object, name: str, around: Function) -> Function:
    """Replaces `owner.name` by `around(original, ...)`, except while PyTorch traces it."""
    patched = wrapped(getattr(owner, name), around)
    setattr(owner, name, patched)
    return patched


def wrapped(original: Function, around: Function) -> Function:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            return original(*args, **kwargs)
        # Inductor traces patterns of its own, backward included, and older releases do not say so.
        if CompileContext.try_get() is not None:
            return original(*args, **kwargs)
        # After a graph break, Dynamo would try to compile the probe's own frames.
        compiler = set_eval_frame(None)
        try:
            return around(original, *args, **kwargs)
        finally:
            set_eval_frame(compiler)

    return patched
