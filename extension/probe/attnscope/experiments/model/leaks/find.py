"""Chooses the trials that a forward pass gives evidence for, and describes what they show."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import torch

from attnscope.base.fields import Json, present
from attnscope.experiments.model.budget import Budget
from attnscope.experiments.model.intent.documents import find_documents
from attnscope.experiments.model.intent.evidence import Evidence
from attnscope.experiments.model.intent.order import Order, causal_order, shifted_targets
from attnscope.experiments.model.intent.padding import find_padding
from attnscope.experiments.model.leaks import trials
from attnscope.experiments.model.leaks.crossing import find_crossing
from attnscope.experiments.model.leaks.measure import Control, Measured, row_changes
from attnscope.experiments.model.leaks.reach import map_reach
from attnscope.experiments.model.leaks.repairs import try_repairs
from attnscope.experiments.model.leaks.trials import Trial
from attnscope.experiments.model.observed.alignment import Alignment, alignments_of, token_streams
from attnscope.experiments.model.observed.axes import Axes, input_axes
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass, Stream
from attnscope.experiments.model.observed.predictions import Prediction
from attnscope.experiments.model.rerun.rerun import Rerun, Unsupported

_MOST_MAPPED = 32
_FEWEST_MAPPED = 6
_MAP_SECONDS = 3


class Trained(NamedTuple):
    """What a training pass has shown, for a later pass without a loss."""

    stream: str
    axes: Axes
    # That of the targets, unless a prefix is left unscored and may be read both ways.
    causal: Evidence | None


def _rank(guesses: list[Alignment]) -> tuple[bool, bool]:
    """A float matrix is more often a vector for each sample than the model's main input."""
    stream = guesses[0].stream
    is_vectors = stream.values.ndim <= 1 + stream.values.is_floating_point()
    return is_vectors, not any(each.is_per_token for each in guesses)


def _likely_axes(stream: Stream, own: list[Alignment]) -> list[Axes]:
    """Where two axes have the same size, an input is arranged as the main one is."""
    axes, shape = input_axes(stream.values), stream.values.shape
    alike = [each for each in axes if any(each == guess.inputs for guess in own)]
    return alike if alike and len(shape) > 1 and shape[0] == shape[1] else axes


class Plan:
    """What can be tested on one forward pass. Making it runs nothing."""

    def __init__(
        self,
        forward: ForwardPass,
        predictions: list[Prediction],
        comments: Comments,
        trained: Trained | None,
    ) -> None:
        self.forward, self._comments, self._causal = forward, comments, trained and trained.causal
        self.order: Order | None = None
        streams = token_streams(forward)
        self.prediction = min(predictions, key=lambda each: (each.source.rank, -each.shape.numel()))
        for prediction in predictions:
            guesses = [each for stream in streams for each in alignments_of(stream, prediction)]
            if order := shifted_targets(forward, guesses):
                self.order, self.prediction = order, prediction
                break
        self._streams = streams
        # The guesses that are left for the input that the predictions follow, then for each other.
        self.guesses: list[list[Alignment]] = []
        guessed = filter(None, (alignments_of(each, self.prediction) for each in streams[::-1]))
        own = [self.order.alignment] if self.order else min(guessed, key=_rank, default=[])
        known = [each for each in own if trained and trained[:2] == (each.stream.name, each.inputs)]
        self._follow(known or own)

    def _follow(self, own: list[Alignment]) -> None:
        outputs = {each.outputs: each.samples for each in own}
        others = (
            [
                Alignment(stream, inputs, self.prediction, axes)
                for inputs in _likely_axes(stream, own)
                for axes, samples in outputs.items()
                if inputs.sizes(stream.values.shape)[0] == samples
            ]
            for stream in self._streams[::-1]
            if own and stream is not own[0].stream
        )
        self.guesses = list(filter(None, [own, *others]))

    @property
    def trained(self) -> Trained | None:
        if not self.guesses or len({each.inputs for each in self.guesses[0]}) > 1:
            return None
        own, order = self.guesses[0][0], self.order
        is_causal = order and order.shift == order.evidence.value != 0 and own.scored[:, 0].all()
        return Trained(own.stream.name, own.inputs, order.evidence if order and is_causal else None)

    def keep_only(self, axis: int | None, outputs: list[Axes]) -> None:
        """Drops the guesses that do not keep samples apart."""
        self._follow(
            [
                each
                for each in self.guesses[0]
                if each.inputs.sample == axis and each.outputs in outputs
            ]
        )

    def trials_for(self, kind: str) -> list[list[Trial]]:
        """One trial of each inner list must pass. Those of a list differ only in their axes."""
        return [
            alike
            for alike in (
                [each for each in group if each.changed.any() and each.protected.any()]
                for group in getattr(self, f"_{kind}")()
            )
            if alike
        ]

    def _sample(self) -> Iterator[list[Trial]]:
        def others(own: Alignment) -> list[Alignment]:
            alike = (
                [g for g in each if g.samples == own.samples and g.inputs.sample is not None]
                for each in self.guesses[1:]
            )
            # Where both axes have that size, either may hold the samples.
            return [each[0] for each in alike if len({g.inputs.sample for g in each}) == 1]

        guesses = self.guesses[0] if self.guesses else []
        # Rows of features may be the tokens of one sample.
        if guesses and all(each.samples > 1 for each in guesses):
            evidence = self.order.evidence if self.order and self.order.evidence.value else None
            yield [trials.sample_trial(each, others(each), evidence) for each in guesses]

    def _future(self) -> Iterator[list[Trial]]:
        orders = [self.order]
        if self.order is None:
            guesses = next((each for each in self.guesses if any(g.is_per_token for g in each)), [])
            orders = [
                causal_order(self.forward, each, self._comments, self._causal) for each in guesses
            ]
        yield from map(list, zip(*(trials.future_trials(each) for each in orders if each)))

    def _padding(self) -> Iterator[list[Trial]]:
        for guesses in self.guesses[::-1]:
            found = ((each, find_padding(self.forward, each, self._comments)) for each in guesses)
            yield [trials.padding_trial(each, padding) for each, padding in found if padding]

    def _document(self) -> Iterator[list[Trial]]:
        for guesses in self.guesses[:1]:
            found = ((each, find_documents(self.forward, each, self._comments)) for each in guesses)
            yield [trials.document_trial(each, documents) for each, documents in found if documents]


class Leaks:
    def __init__(self, plan: Plan, rerun: Rerun, budget: Budget, *, may_be_inert: bool) -> None:
        """`may_be_inert`: weights that are still zero may keep attention from having any effect."""
        self._may_be_inert = may_be_inert
        self._plan, self._rerun, self._budget = plan, rerun, budget

    @cached_property
    def _control(self) -> Control:
        return Control(self._rerun)

    @cached_property
    def _mixes_tokens(self) -> bool:
        alignment = self._plan.guesses[0][0]
        changed, at = alignment.flags(), alignment.positions // 3
        changed[:, at] = True
        others = torch.ones_like(alignment.scored)
        if alignment.is_per_token:
            others[:, at] = False
        trial = Trial("future", None, alignment, changed, others)
        return self._control.change_in(self._control.run(trial), trial) > 0

    def test(self, groups: list[list[Trial]]) -> Json:
        results = []
        for alike in groups:
            results.append(self._best_of(alike))
            if results[-1][1].leaks:
                break
        trial, measured = max(results, key=lambda pair: (pair[1].leaks, pair[1].change))
        facts = {
            **measured._asdict(),
            "input": trial.alignment.stream.name,
            "evidence": trial.evidence and trial.evidence.describe(),
            "hasBatchNorm": self._rerun.has_batch_norm or None,
        }
        if measured.leaks:
            with self._budget.after_a_fault():
                facts.update(self._explain(trial, measured))
        elif self._may_be_inert and not self._mixes_tokens:
            raise Unsupported("inert")
        return present(facts)

    def _best_of(self, alike: list[Trial]) -> tuple[Trial, Measured]:
        control, tried = self._control, []
        for inputs in dict.fromkeys(each.alignment.inputs.sample for each in alike):
            own = [each for each in alike if each.alignment.inputs.sample == inputs]
            own = [
                each
                for each in own
                if each.kind == "sample" or each.alignment.inputs == own[0].alignment.inputs
            ]
            predictions = control.run(own[0])
            changes = [control.change_in(predictions, each) for each in own]
            trial = own[changes.index(min(changes))]
            measured = control.judge(predictions, trial)
            if not measured.leaks:
                if trial.kind == "sample":
                    apart = [
                        each.alignment.outputs
                        for each, change in zip(own, changes)
                        if change <= measured.limit
                    ]
                    self._plan.keep_only(inputs, apart)
                return trial, measured
            tried.append((trial, measured))
        return tried[0]

    def _explain(self, trial: Trial, measured: Measured) -> Json:
        """The leak stands even if there is no time or memory to say more."""
        control, alignment = self._control, trial.alignment
        facts: Json = {"samples": alignment.samples, "positions": alignment.positions}
        changes = row_changes(control.run(trial), control.predictions, alignment.outputs)
        sample, row = divmod(int(changes.where(trial.protected, -1).argmax()), alignment.rows)
        facts.update(sample=sample, row=row)
        is_last_input = alignment.stream is self._plan.guesses[0][0].stream
        facts["readsPadding"] = _padded_side(trial, sample, row) if is_last_input else None
        crossing = find_crossing(control, trial, measured.change)
        if crossing and crossing.only_reads_zeros and not facts["readsPadding"]:
            raise Unsupported("zero-padding")
        facts["crossing"] = crossing and crossing.facts
        # Samples that meet after attention are meant to, and need no map.
        if trial.kind == "sample" and not (crossing and crossing.is_among_tokens):
            return facts
        with suppress(Unsupported):
            if crossing and not facts["readsPadding"]:
                facts["repair"] = try_repairs(self._rerun, trial, crossing.node)
            affordable = int(_MAP_SECONDS / max(self._plan.forward.seconds, 1e-3))
            facts["reach"] = map_reach(
                control, trial, sample, min(_MOST_MAPPED, max(_FEWEST_MAPPED, affordable))
            )
        return facts


def _padded_side(trial: Trial, sample: int, row: int) -> str | None:
    """If the prediction is that of a padding token, the side on which its sample is padded."""
    alignment = trial.alignment
    is_last_alone = alignment.rows == 1 and len(alignment.prediction.shape) == 3
    position = row if alignment.is_per_token else -1 if is_last_alone else None
    if trial.kind != "padding" or position is None or not trial.changed[sample, position]:
        return None
    return "right" if trial.changed[sample, -1] else "left"
