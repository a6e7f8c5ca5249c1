"""Applies a fix to the live model, and measures the leak again."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.experiments.model.leaks.measure import Control
from attnscope.experiments.model.leaks.trials import Trial, numbers
from attnscope.experiments.model.rerun.rerun import (
    SDPA,
    Arguments,
    Proceed,
    Rerun,
    Step,
    Unsupported,
)
from attnscope.experiments.model.rerun.trace import Node, Place, Trace
from attnscope.tracing.operation import Operation

_MASK_ARGUMENT = "attention_mask"
_HIDING = -1e3


def try_repairs(rerun: Rerun, trial: Trial, crossing: Node) -> Json | None:
    """Returns the first repair under which the trial passes."""
    for name, steps, arguments in _repairs(rerun, trial, crossing):
        with suppress(RuntimeError, ValueError, TypeError, IndexError, Unsupported):
            control = Control(rerun, *steps, arguments=arguments)
            predictions = control.run(trial)
            measured = control.judge(predictions, trial)
            if not measured.leaks:
                return {"change": name, "after": measured.change}
    return None


def _repairs(
    rerun: Rerun, trial: Trial, crossing: Node
) -> Iterator[tuple[str, list[Step], Arguments | None]]:
    call, alignment = rerun.call, trial.alignment
    given = call.inputs.get(_MASK_ARGUMENT)
    takes_mask = _MASK_ARGUMENT in (*call.parameter_names, *call.kwargs)
    if trial.kind == "padding" and takes_mask and given is None:
        real = (~trial.changed).long().to(alignment.stream.values.device)
        yield "pass-mask", [], call.with_argument(_MASK_ARGUMENT, real)
    if trial.kind == "document" and takes_mask and given is not None and given.all():
        args, kwargs = call.with_argument(_MASK_ARGUMENT, None)
        yield "drop-mask", [], (args, kwargs)
        yield "drop-mask-and-cache", [], (args, {**kwargs, "use_cache": False})
    if trial.forbids is not None and crossing.name in (SDPA, "softmax"):
        yield "hide-keys", [_HideKeys(rerun, trial, crossing.place)], None


def _kind_of(place: Place) -> tuple[object, ...]:
    """The same for one line of every layer."""
    return (re.sub(r"\d+", "", place.module), *place[1:])


class _HideKeys:
    """Masks the forbidden keys in the attention on one line."""

    def __init__(self, rerun: Rerun, trial: Trial, place: Place) -> None:
        self._trial, self._kind = trial, _kind_of(place)
        self._trace = Trace(rerun.call, lambda *_: None)

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        if op.name not in (SDPA, "softmax") or _kind_of(self._trace.place()) != self._kind:
            return proceed(op)
        if op.name == "softmax":
            scores = op.args[0]
            hidden = self._hidden(scores.shape, scores.device)
            self._require_keys(scores > _HIDING, hidden)
            masked = scores.masked_fill(hidden, torch.finfo(scores.dtype).min)
            return proceed(op.with_argument(0, "input", masked))
        q, k, mask = op.argument(0, "query"), op.argument(1, "key"), op.argument(3, "attn_mask")
        hidden = self._hidden((*q.shape[:-1], k.size(-2)), q.device)
        if op.argument(5, "is_causal"):
            hidden = hidden | torch.ones_like(hidden).triu(1)
        if mask is not None:
            self._require_keys(mask if mask.dtype == torch.bool else mask > _HIDING, hidden)
        if mask is None or mask.dtype == torch.bool:
            mask = ~hidden if mask is None else mask & ~hidden
        else:
            mask = mask.where(~hidden, -math.inf)
        return proceed(op.with_argument(3, "attn_mask", mask).with_argument(5, "is_causal", False))

    def _require_keys(self, visible: Tensor, hidden: Tensor) -> None:
        """Hiding the little that an inverted mask shows would stop the leak, and repair nothing."""
        had_keys, has_keys = (
            each.any(-1) for each in torch.broadcast_tensors(visible, visible & ~hidden)
        )
        if has_keys.sum() < had_keys.sum() / 2:
            raise Unsupported("no-effect")

    def _hidden(self, shape: tuple[int, ...], device: torch.device) -> Tensor:
        alignment, forbids = self._trial.alignment, self._trial.forbids
        if forbids is None or len(shape) < 2 or shape[-1] != alignment.positions:
            raise Unsupported("no-predictions")
        hidden = forbids(numbers(shape[-2]), numbers(shape[-1])).to(device)
        if len(shape) == 2:
            return hidden[0]
        # The first axis may hold the heads too.
        hidden = hidden.repeat_interleave(shape[0] // alignment.samples, 0)
        return hidden.view(len(hidden), *[1] * (len(shape) - 3), *shape[-2:])
