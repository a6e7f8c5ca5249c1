"""How the rows of a prediction line up with the tokens of an input."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from attnscope.experiments.model.observed.axes import Axes, input_axes, output_axes
from attnscope.experiments.model.observed.forward_pass import ForwardPass, Stream
from attnscope.experiments.model.observed.predictions import Prediction


class Alignment:
    """One guess. The targets, or the experiment on samples, rule out the wrong ones."""

    def __init__(self, stream: Stream, inputs: Axes, prediction: Prediction, outputs: Axes) -> None:
        self.stream, self.inputs, self.prediction, self.outputs = (
            stream,
            inputs,
            prediction,
            outputs,
        )
        self.samples, self.positions = inputs.sizes(stream.values.shape)
        self.rows = outputs.sizes(prediction.shape)[1]

    @property
    def is_per_token(self) -> bool:
        """A model that computes its own loss may leave out the last token."""
        return (
            self.outputs.position is not None
            and self.positions - self.rows in (0, 1)
            and self.rows > 1
        )

    @cached_property
    def tokens(self) -> Tensor:
        return self.inputs.arrange(self.stream.values)

    @cached_property
    def scored(self) -> Tensor:
        """(samples, rows), on the CPU."""
        if self.prediction.gradient is not None:
            return (self.outputs.arrange(self.prediction.gradient) != 0).any(-1).cpu()
        scored = torch.ones(self.samples, self.rows, dtype=torch.bool, device="cpu")
        if self.prediction.is_last_read:
            scored[:, :-1] = False
        return scored

    def flags(self, value: bool = False) -> Tensor:
        return torch.full((self.samples, self.positions), value, device="cpu")


def token_streams(forward: ForwardPass) -> list[Stream]:
    """Without the ids of positions and segments, unless there are no others."""
    streams = [each for each in forward.streams if not _is_ordered(each.values)]
    return streams or forward.streams[:1]


def _is_ordered(values: Tensor) -> bool:
    if values.is_floating_point() or values.size(-1) < 3:
        return False
    steps = values.diff(dim=-1)
    return counts_upwards(values) or bool(((steps == 0) | (steps == 1)).all())


def counts_upwards(values: Tensor) -> bool:
    """As position ids do, apart from padding and the starts of documents."""
    if values.is_floating_point() or values.size(-1) < 3 or values.max() < 2:
        return False
    steps = values.diff(dim=-1)
    return bool((steps == 1).sum() > 2 * ((steps != 1) & (steps != 0)).sum())


def alignments_of(stream: Stream, prediction: Prediction) -> list[Alignment]:
    return [
        Alignment(stream, inputs, prediction, outputs)
        for inputs in input_axes(stream.values)
        for outputs in output_axes(prediction.shape, inputs, *inputs.sizes(stream.values.shape))
    ]
