"""Steps that change some tokens of a model's input, and nothing else."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope.experiments.model.observed.axes import Axes
from attnscope.experiments.model.observed.forward_pass import Stream, are_equal, lookup_in
from attnscope.experiments.model.rerun.rerun import Proceed
from attnscope.experiments.model.rerun.trace import pseudo_random
from attnscope.tensors.access import unobserved
from attnscope.tracing.operation import Operation

_COMPARISONS = {"eq", "ne", "gt", "lt", "ge", "le", "bool", "any", "all", "isnan"}


class Tokens(NamedTuple):
    stream: Stream
    axes: Axes
    # (samples, positions).
    flags: Tensor


def substitute(op: Operation, old: Tensor, new: Tensor) -> Operation:
    def swapped(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(swapped, value))
        return new if value is old else value

    if not any(each is old for each in op.tensors):
        return op
    kwargs = {name: swapped(value) for name, value in op.kwargs.items()}
    return op.with_arguments(*swapped(op.args), **kwargs)


class ChangeTokens:
    """Ids change only where they are looked up, so masks and labels made from them do not."""

    def __init__(self, tokens: Tokens, *, wants_gradient: bool = False) -> None:
        self.tokens, self._wants_gradient = tokens, wants_gradient
        # The changed vectors, if their gradient is wanted.
        self.vectors: list[Tensor] = []
        self.is_applied = False
        self._values: Tensor | None = None

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        stream = self.tokens.stream
        if stream.argument is not None:
            changed = substitute(op, stream.argument, self._changed())
            self.is_applied |= changed is not op
            return proceed(changed)
        lookup = lookup_in(op)
        if not lookup or not are_equal(lookup[0], stream.values):
            return proceed(op)
        self.is_applied = True
        ids = self._changed().remainder(lookup[1]).to(lookup[0].device)
        result = proceed(substitute(op, lookup[0], ids))
        if not (self._wants_gradient and result.is_floating_point()):
            return result
        self.vectors.append(result.detach().requires_grad_())
        return self.vectors[-1].clone()

    def _changed(self) -> Tensor:
        if self._values is None:
            (stream, axes, flags), values = self.tokens, self.tokens.stream.values
            with unobserved():
                self._values = values.where(~axes.broadcast(flags, values), _other_values(stream))
            if self._wants_gradient and stream.argument is not None:
                self.vectors.append(self._values.requires_grad_())
                with torch.enable_grad():
                    self._values = self._values.clone()
        return self._values


def _other_values(stream: Stream) -> Tensor:
    values = stream.values
    noise = pseudo_random(values.numel(), values.device).view(values.shape)
    if stream.vocabulary:
        by = (noise.abs() * 2**20).long() % (stream.vocabulary - 1) + 1
        return ((values + by) % stream.vocabulary).to(values.dtype)
    # They stay in the input's range, since the model may take a logarithm.
    varied = values + noise * values.float().std()
    reflected = varied.clamp(values.min(), values.max())
    return reflected.where(reflected != values, values.float().mean()).to(values.dtype)


class SameMasks:
    """Gives each pass the first one's comparisons: a mask may be made from float padding."""

    def __init__(self) -> None:
        self._results: dict[object, Tensor] = {}

    def step(self) -> Any:
        counts: Counter[object] = Counter()

        def keep_same(op: Operation, proceed: Proceed) -> Any:
            result = proceed(op)
            if op.name not in _COMPARISONS or getattr(result, "dtype", None) != torch.bool:
                return result
            kind = (op.name, result.shape)
            counts[kind] += 1
            return self._results.setdefault((kind, counts[kind]), result.clone()).clone()

        return keep_same
