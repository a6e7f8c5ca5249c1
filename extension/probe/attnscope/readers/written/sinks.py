"""Sinks by hand: a column is joined to the scores, and cut off again after the softmax."""

from __future__ import annotations

from attnscope.readers.written.rules import RULES, ScoresOp
from attnscope.readers.written.state import Scores
from attnscope.tensors.access import storage_id, without_broadcast, without_repeats


def joined(scores: Scores, step: ScoresOp) -> Scores | None:
    """None unless the operation joins a column of sinks to the scores' last axis."""
    op = step.op
    if op.name not in ("cat", "concat") or len(op.tensors) != 2 or scores.stage != "scores":
        return None
    is_first = op.tensors[1] is step.subject
    column = op.tensors[0 if is_first else 1]
    if scores.sinks is not None or column.shape != (*scores.shape[:-1], 1):
        return None
    if step.result.shape != (*scores.shape[:-1], scores.shape[-1] + 1):
        return None
    sinks = without_repeats(without_broadcast(column.detach()), column.dim())
    if sinks.dim() < 2 or sinks.size(-2) > 1:  # as the score of one more key differs by query
        return None
    return scores._replace(sinks=sinks, first_key=int(is_first), has_lost_axes=True)


def advance_joined(scores: Scores, step: ScoresOp) -> Scores | None:
    """None for an operation after which the column can no longer be told from the keys."""
    name, subject, result = step.op.name, step.subject, step.result
    is_shift = name == "sub" and step.reduced is not None and step.reduced.kind == "max"
    if is_shift or name in ("softmax", "dropout"):
        return RULES[name](scores, step)
    is_cut = (
        scores.stage == "weights"
        and result.shape == scores.shape
        and storage_id(result) == storage_id(subject)
        and result.stride() == subject.stride()
        and result.storage_offset() - subject.storage_offset() == scores.first_key
    )
    return scores._replace(first_key=None, has_lost_axes=False) if is_cut else None
