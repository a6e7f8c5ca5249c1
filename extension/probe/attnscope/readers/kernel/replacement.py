"""Tries whether a replacement of `scaled_dot_product_attention` applies its arguments."""

from __future__ import annotations

import time
from collections.abc import Hashable
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.base.locations import describe_line, user_line
from attnscope.base.patching import Function
from attnscope.experiments.kernel.ignored_argument import ReplacementTrial
from attnscope.experiments.kernel.kernel import KERNEL_RERUN, Kernel, apply_alike
from attnscope.experiments.kernel.slots import Slot
from attnscope.readers.context import ReaderContext
from attnscope.readers.kernel.arguments import first_line
from attnscope.readers.sdpa import POSITIONAL
from attnscope.tensors.access import is_plain
from attnscope.tensors.scores import visible_in
from attnscope.tracing.inside_call import this_thread

_SLOTS = dict(zip("qkv", map(Slot, POSITIONAL)))
_TRIAL = KERNEL_RERUN._replace(name="replacement", seconds_for_all=20)


class ReplacementCheck:
    def __init__(self, context: ReaderContext, kernel: type, replacement: Function) -> None:
        self._recorder, self._runner = context.recorder, context.runner
        self._kernel, self._replacement = kernel, replacement
        self._tried: set[Hashable] = set()
        self._is_done = False

    def after_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType) -> None:
        steps = self._recorder.steps
        is_own = not (this_thread.is_inside_call or torch_api.is_in_backward())
        if self._is_done or not (steps.is_deep and is_own):
            return
        # The caller passes PyTorch's arguments, whatever the replacement names them.
        named = {**dict(zip(POSITIONAL, args)), **kwargs}
        has_dropout = torch.is_grad_enabled() and bool(named.get("dropout_p"))
        with self._recorder.recording():
            form = _form_of(named) if len(named) == len(args) + len(kwargs) else None
            if (form, has_dropout) in self._tried:
                return
            self._tried.add((form, has_dropout))
            found: Json = {"isUntried": True}
            if form is not None:
                again = partial(apply_alike, self._replacement, list(kwargs))
                found = self._try(Kernel(self._kernel, again, named, _SLOTS), has_dropout)
                self._is_done = "argument" in found or "isUntried" in found
            if found:
                self._recorder.log.write(
                    "replacement",
                    name=self._kernel.__name__,
                    step=steps.current,
                    location=describe_line(user_line(caller)),
                    definition=first_line(self._replacement),
                    **found,
                )

    def _try(self, kernel: Kernel, has_dropout: bool) -> Json:
        """Empty if it agrees with PyTorch."""
        trial, began = ReplacementTrial(kernel), time.perf_counter()
        compared = self._runner.run(_TRIAL, trial.difference)
        if compared.reason:
            return {"isUntried": True}
        if compared.value:
            seconds = (time.perf_counter() - began) / 2 * trial.weights.runs
            named = self._runner.run(_TRIAL, trial.ignored_argument, seconds=seconds).value
            return named or {"difference": compared.value}
        is_ignored = has_dropout and self._runner.run(_TRIAL, trial.ignores_dropout).value
        return {"argument": "dropout_p"} if is_ignored else {}


def _form_of(named: dict[str, Any]) -> Hashable | None:
    """What tells calls apart. None if it cannot be tried."""
    inputs, mask = [named.get(name) for name in POSITIONAL[:3]], named.get("attn_mask")
    if not all(isinstance(t, Tensor) and is_plain(t) and t.dim() > 1 and t.numel() for t in inputs):
        return None
    heads = tuple(named[name].shape[-3:-2] for name in POSITIONAL[:2])
    options = (heads, bool(named.get("is_causal")), named.get("scale"))
    if mask is None:
        return options
    if not is_plain(mask):
        return None
    # A later batch may be the first with padding.
    return (*options, mask.dtype, mask.shape, int(visible_in(mask).sum()))
