"""Whether a trial moves the predictions that it must not, by more than a control does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.experiments.model.leaks.trials import Trial
from attnscope.experiments.model.observed.axes import Axes
from attnscope.experiments.model.rerun.changes import ChangeTokens, SameMasks
from attnscope.experiments.model.rerun.rerun import Arguments, Rerun, Step, Unsupported
from attnscope.experiments.model.rerun.trace import pseudo_random

# A few roundings of float32.
LEAST_CHANGE = 1e-6
_LEAST_GRADIENT = 1e-5
_ROUNDINGS = 32
_NOISE_MARGIN = 4


class Measured(NamedTuple):
    change: float
    limit: float

    @property
    def leaks(self) -> bool:
        return self.change > self.limit


def row_changes(one: Tensor, control: Tensor, axes: Axes) -> Tensor:
    """(samples, rows): the norm of each row's change, over that of a typical row of the control."""
    if one.shape != control.shape:
        raise Unsupported("no-predictions")
    changes, squares = [], []
    # By sample, since logits can be large. A class may be masked with -inf or the like.
    for new, old in zip(axes.arrange(one), axes.arrange(control)):
        is_ordinary = old.abs() < 1e4 if old.min() <= -1e4 < old.max() else old.isfinite()
        new, old = (each.float().where(is_ordinary, 0) for each in (new, old))
        changes.append((new - old).norm(dim=-1))
        squares.append(old.square().sum(-1).mean())
    typical = torch.stack(squares).mean().sqrt().clamp(min=1e-30)
    return (torch.stack(changes) / typical).cpu()


class Control:
    """The unchanged pass, against which each trial is measured."""

    def __init__(self, rerun: Rerun, *steps: Step, arguments: Arguments | None = None) -> None:
        self.rerun, self._steps, self._arguments = rerun, steps, arguments
        self._masks = SameMasks()
        self.predictions = rerun.run(self._masks.step(), *steps, arguments=arguments)
        if self.predictions.isnan().any() or not self.predictions.any():
            raise Unsupported("no-predictions")
        self._noise: float | None = None
        # The largest change that was shown to be rounding.
        self._rounding = 0.0

    def steps_for(self, trial: Trial, changes: Sequence[ChangeTokens] = ()) -> list[Step]:
        is_float_padding = trial.kind == "padding" and trial.alignment.stream.argument is not None
        masks = [self._masks.step()] if is_float_padding else []
        return [*(changes or map(ChangeTokens, trial.tokens)), *masks, *self._steps]

    def run(self, trial: Trial) -> Tensor:
        changes = list(map(ChangeTokens, trial.tokens))
        predictions = self.rerun.run(*self.steps_for(trial, changes), arguments=self._arguments)
        if not changes[0].is_applied:
            raise Unsupported("no-inputs")
        return predictions

    def change_in(self, predictions: Tensor, trial: Trial) -> float:
        changes = row_changes(predictions, self.predictions, trial.alignment.outputs)
        if changes[trial.protected].isnan().any():
            raise Unsupported("nonfinite")
        return float(changes[trial.protected].max())

    def judge(self, predictions: Tensor, trial: Trial) -> Measured:
        change = self.change_in(predictions, trial)
        limit = max(LEAST_CHANGE, _NOISE_MARGIN * self._rounding)
        if change <= limit:
            if trial.kind != "padding" and torch.equal(predictions, self.predictions):
                raise Unsupported("no-effect")
            return Measured(change, limit)
        if self._noise is None:
            again = self.rerun.run(*self._steps, arguments=self._arguments)
            self._noise = float(row_changes(again, self.predictions, trial.alignment.outputs).max())
        limit = max(limit, _NOISE_MARGIN * self._noise)
        coarse = max(limit, _ROUNDINGS * self.rerun.rounding)
        if change <= limit and self._noise > _ROUNDINGS * self.rerun.rounding:
            raise Unsupported("random")
        # Experts that get other tokens round differently, or are full. Neither has a gradient.
        if change <= limit or self._gradient_share(trial) > _LEAST_GRADIENT:
            return Measured(change, limit)
        if change <= coarse:
            self._rounding = max(self._rounding, change)
        elif self.rerun.has_routing:
            raise Unsupported("routing")
        return Measured(change, coarse)

    def _gradient_share(self, trial: Trial) -> float:
        """The protected rows' largest gradient at a changed token, over the largest at any."""
        changes = [ChangeTokens(tokens, wants_gradient=True) for tokens in trial.tokens]

        def share_in(predictions: Tensor) -> Tensor:
            rows = trial.alignment.outputs.arrange(predictions)[
                trial.protected.to(predictions.device)
            ]
            objective = (
                rows.float().clamp(min=-1e4) * pseudo_random(rows.size(-1), rows.device)
            ).sum()
            pairs = [(change.tokens, vectors) for change in changes for vectors in change.vectors]
            # A checkpoint's second forward pass must run in this thread, where it is not recorded.
            with torch.autograd.set_multithreading_enabled(False):
                gradients = torch.autograd.grad(
                    objective, [each for _, each in pairs], materialize_grads=True
                )
            norms = [
                tokens.axes.arrange(each).float().norm(dim=-1).cpu()
                for (tokens, _), each in zip(pairs, gradients)
            ]
            forbidden = max(each[tokens.flags].max() for (tokens, _), each in zip(pairs, norms))
            return torch.div(forbidden, max(each.max() for each in norms).clamp(min=1e-30))

        # Reentrant checkpoints, inference tensors and some kernels have no such gradient.
        with suppress(RuntimeError, ValueError, Unsupported):
            steps = self.steps_for(trial, changes)
            return float(self.rerun.run(*steps, arguments=self._arguments, then=share_in))
        return 0
