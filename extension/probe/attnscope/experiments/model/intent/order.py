"""Evidence that a prediction must not see later tokens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.locations import Line
from attnscope.experiments.model.intent.evidence import Evidence
from attnscope.experiments.model.observed.alignment import Alignment
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass

_LARGEST_SHIFT = 8
_LEAST_AGREEMENT = 0.9
_LARGEST_CHANCE = 1e-3


class Order(NamedTuple):
    alignment: Alignment
    # Row t must not depend on position t + shift, or on later ones.
    shift: int
    evidence: Evidence


def shifted_targets(forward: ForwardPass, alignments: list[Alignment]) -> Order | None:
    """A decoder's tokens are looked up after its encoder's, so the last input is tried first."""
    found = []
    for alignment in alignments:
        # Rows beyond the input's length are a prefix: a soft prompt, or an image.
        prefix = max(0, alignment.rows - alignment.positions)
        if alignment.is_per_token or (prefix and len(forward.streams) == 1):
            for targets, line in _targets_of(forward, alignment):
                shift = _shift_of(targets, alignment, prefix)
                if shift is not None:
                    evidence = Evidence("targets", line, alignment.stream.name, shift)
                    found.append(Order(alignment, shift - prefix, evidence))
                    break
    order = {id(stream): at for at, stream in enumerate(forward.streams)}
    found.sort(key=lambda each: (each.evidence.value == 0, -order[id(each.alignment.stream)]))
    # Only a causal model that is scored on ids cannot mean to reproduce its input.
    return next((each for each in found if each.evidence.value or _copies_ids(forward, each)), None)


def _copies_ids(forward: ForwardPass, order: Order) -> bool:
    alignment = order.alignment
    has_classes = alignment.outputs.arrange(alignment.prediction.gradient).size(-1) > 1  # type: ignore[arg-type]
    is_causal = any(
        each.direction == "causal" and each.keys == alignment.positions != alignment.samples
        for each in forward.attention
    )
    return (
        has_classes
        and is_causal
        and order.evidence.line is forward.loss_line
        and alignment.stream.vocabulary > 0
    )


def _targets_of(forward: ForwardPass, alignment: Alignment) -> Iterator[tuple[Tensor, Line | None]]:
    """Each as (samples, rows, values)."""
    gradient, stream = alignment.prediction.gradient, alignment.stream
    if gradient is None:
        return
    if stream.vocabulary and alignment.tokens.size(-1) == 1:
        # However cross-entropy is written, its gradient is largest at the target.
        rows = alignment.outputs.arrange(gradient)
        if rows.size(-1) > 1:
            yield rows.abs().argmax(-1, keepdim=True), forward.loss_line
    for values, name, line in forward.targets:
        if values.ndim != stream.values.ndim or values.is_floating_point() == bool(
            stream.vocabulary
        ):
            continue
        targets = alignment.inputs.arrange(values)
        if targets.shape[::2] != alignment.tokens.shape[::2]:
            continue
        if "label" in (name or "") and _are_shifted_by_model(targets, alignment):
            yield targets[:, 1:], line
        elif (
            _agreement(targets, alignment, 0)[0] < _LEAST_AGREEMENT
            and not alignment.scored[:, targets.size(1) :].any()
        ):
            yield targets, line


def _are_shifted_by_model(labels: Tensor, alignment: Alignment) -> bool:
    """As with transformers: each row is scored exactly if the next label is not ignored."""
    if (
        labels.is_floating_point()
        or labels.shape != alignment.tokens.shape
        or not alignment.is_per_token
    ):
        return False
    scored, count = alignment.scored, labels.size(1) - 1
    return (
        torch.equal(scored[:, :count], labels[:, 1:, 0].cpu() >= 0) and not scored[:, count:].any()
    )


def _shift_of(targets: Tensor, alignment: Alignment, prefix: int) -> int | None:
    for shift in [*range(1, _LARGEST_SHIFT + 1), 0]:
        share, count = _agreement(targets, alignment, shift - prefix)
        if share >= _LEAST_AGREEMENT:
            # Repetitive data agrees at any shift.
            others = (_agreement(targets, alignment, shift - prefix + by)[0] for by in (-1, 1))
            if max(0.05, *others) ** count < _LARGEST_CHANCE:
                return int(shift)
    return None


def _agreement(targets: Tensor, alignment: Alignment, shift: int) -> tuple[float, int]:
    """Of the scored rows t, the share whose target is the input at t + shift; and their count."""
    first, end = max(0, -shift), min(targets.size(1), alignment.rows, alignment.positions - shift)
    if end <= first:
        return 0, 0
    later = alignment.tokens[:, first + shift : end + shift].to(targets.device)
    agrees = (targets[:, first:end] == later).all(-1).cpu()[alignment.scored[:, first:end]]
    return int(agrees.sum()) / max(1, len(agrees)), len(agrees)


def causal_order(
    forward: ForwardPass, alignment: Alignment, comments: Comments, trained: Evidence | None
) -> Order | None:
    """Without targets: a comment, those of training, or the masks of at least half the layers."""
    if not alignment.is_per_token:
        return None
    if stated := comments.expected.get("causal"):
        return Order(alignment, 1, Evidence("comment", stated.line))
    if trained is not None and trained.name == alignment.stream.name:
        return Order(alignment, trained.value or 1, trained)
    own = [each for each in forward.attention if each.queries == each.keys == alignment.positions]
    causal = [each for each in own if each.direction == "causal"]
    reads_both_ways = any(each.direction == "reversed" for each in own)
    has_features = len(alignment.prediction.shape) > 2 or alignment.outputs.merged
    if not causal or 2 * len(causal) < len(own) or reads_both_ways or not has_features:
        return None
    return Order(alignment, 1, Evidence("causal-layers", causal[0].line, value=len(causal)))
