"""Puts a function of the probe's around one of PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from attnscope.base.patching import Function
from attnscope.torch_api import compile_context, is_capturing, is_jit_tracing, set_eval_frame


class _Patch:
    """It is never removed, since scripts hold references to it. `around = None` disables it."""

    def __init__(self, around: Function | None) -> None:
        self.around = around


_patches: list[_Patch] = []
# The owner is held, or a class that a notebook defines again could be given the same id.
_in_place: dict[tuple[int, str], tuple[_Patch, Function, object]] = {}


def wrap(
    owner: object,
    name: str,
    around: Function,
    *,
    original: Function | None = None,
    bind: Callable[[Function], object] = lambda function: function,
    is_compilable: bool = False,
) -> Function:
    """Replaces `owner.name` by `around(original, ...)`, except while PyTorch traces it."""
    if (id(owner), name) not in _in_place:
        patched = wrapped(original or getattr(owner, name), around, is_compilable)
        _in_place[id(owner), name] = (_patches[-1], patched, owner)
        setattr(owner, name, bind(patched))
    patch, patched, _ = _in_place[id(owner), name]
    patch.around = around
    return patched


def wrapped(original: Function, around: Function, is_compilable: bool = False) -> Function:
    """With `is_compilable`, `original` runs the script's code, which Dynamo has to compile."""
    patch = _Patch(around)
    _patches.append(patch)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or patch.around is None or is_being_traced():
            return original(*args, **kwargs)
        # After a graph break, Dynamo would try to compile the probe's own frames.
        compiler = set_eval_frame(None)
        if is_compilable and compiler is not None:
            set_eval_frame(compiler)
            return original(*args, **kwargs)
        try:
            return patch.around(original, *args, **kwargs)
        finally:
            set_eval_frame(compiler)

    return patched


def replacements() -> dict[int, Function]:
    """The patched functions of Python modules, by the id of the original."""
    return {
        id(patched.__wrapped__): patched  # type: ignore[attr-defined]
        for _, patched, owner in _in_place.values()
        if isinstance(owner, ModuleType)
    }


def switch_off() -> None:
    for patch in (*_patches, *(patch for patch, *_ in _in_place.values())):
        patch.around = None
    _patches.clear()


def is_being_traced() -> bool:
    """Whether operations are being turned into a graph, which the probe's own must stay out of."""
    # Inductor traces patterns of its own, backward included, and older releases do not say so.
    return is_jit_tracing() or compile_context() is not None or is_capturing()
