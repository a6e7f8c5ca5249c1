"""Follows hand-written attention's scores through one operation."""

from __future__ import annotations

from typing import Any

from attnscope.readers.written import sinks
from attnscope.readers.written.rules import RULES, ScoresOp, detached_at
from attnscope.readers.written.state import Reduced, Scores, ShapeChange
from attnscope.tensors.access import storage_id
from attnscope.tracing.axes import source_dims
from attnscope.tracing.operation import RESHAPES

_LONGEST_CHAIN = 32
_MAX_TERMS = 8
_HARMLESS = {
    *("to", "float", "half", "bfloat16", "double", "type", "type_as", "contiguous", "clone"),
    *("detach", "data", "nan_to_num", "requires_grad", "cpu", "cuda"),
}
_REDUCTIONS = {"max": "max", "amax": "max", "sum": "sum", "logsumexp": "logsumexp"}
_GUARDS_OF_A_SUM = {"add", "clamp", "clamp_min", "masked_fill", "where", "maximum"}
_KEEP_A_REDUCTION = {
    *("unsqueeze", "getitem", "expand", "expand_as", "transpose", "permute", "T", "t", "mT"),
    *("clamp", "clamp_min", "masked_fill", "where", "maximum", "repeat"),
}
_LOSE_THE_SHAPE = {"cat", "concat", "pad", "getitem", "einsum", "gather"}
# After these a tensor is some layer's output, whatever it was.
_ENDINGS = {"linear", "layer_norm", "group_norm", "batch_norm", "rms_norm", "conv1d", "addmm"}


def advance(scores: Scores, step: ScoresOp) -> Scores | Reduced | None:
    op, result = step.op, step.result
    is_too_long = scores.length > _LONGEST_CHAIN or len(scores.terms) > _MAX_TERMS
    if is_too_long or op.is_factory or op.name in _ENDINGS:
        return None
    scores = scores._replace(length=scores.length + 1)
    if op.name == "detach" and step.subject.requires_grad:
        return scores._replace(detached_at=op.line)
    if op.name in _HARMLESS:
        return scores if step.is_first else None
    if scores.first_key is not None:
        if op.name in ("max", "amax") and len(op.tensors) == 1:
            return _reduce(scores, step)
        if advanced := sinks.advance_joined(scores, step):
            return advanced
        scores = scores._replace(first_key=None)
    if scores.has_lost_axes:
        return scores._replace(stage="weights", line=op.line) if op.name == "softmax" else scores
    if op.name in _REDUCTIONS and len(op.tensors) == 1:
        return _reduce(scores, step)
    if moved := _move(scores, step):
        return moved
    if result.shape != scores.shape:
        if op.name in _LOSE_THE_SHAPE:
            return sinks.joined(scores, step) or scores._replace(has_lost_axes=True)
        if op.name not in RULES or result.dim() < len(scores.shape):
            return None
        # The other operand broadcasts the scores.
        padded = (1,) * (result.dim() - len(scores.shape)) + scores.shape
        scores = scores.moved(ShapeChange(scores.shape, padded))._replace(shape=tuple(result.shape))
        scores = scores._replace(has_lost_axes=padded != result.shape)
    if step.reduced and step.reduced.detached_at:
        scores = scores._replace(detached_at=step.reduced.detached_at)
    rule = RULES.get(op.name)
    return (rule and rule(scores, step)) or scores._replace(altered_by=scores.altered_by or op.name)


def advance_reduced(reduced: Reduced, step: ScoresOp) -> Reduced | None:
    name = step.op.name
    if name in ("detach", "data") and reduced.kind != "max" and step.subject.requires_grad:
        return reduced._replace(detached_at=step.op.line)
    if name in _GUARDS_OF_A_SUM and reduced.kind == "sum":
        return reduced
    if name in ("reciprocal", "rdiv") and reduced.kind == "sum":
        return reduced._replace(kind="inverse-sum")
    is_kept = name in _HARMLESS or name in RESHAPES or name in _KEEP_A_REDUCTION
    return reduced if is_kept else None


def _move(scores: Scores, step: ScoresOp) -> Scores | None:
    name, after = step.op.name, tuple(step.result.shape)
    if not step.is_first or step.result.numel() != step.subject.numel() or step.op.may_write:
        return None
    if name not in RESHAPES and storage_id(step.result) != storage_id(step.subject):
        return None
    if name in RULES:  # dropout that is off returns its input
        return None
    along = source_dims(step.subject, step.result)
    known = [at for at in along if at is not None]
    if name in RESHAPES or (known == sorted(known) and len(after) != len(scores.shape)):
        return scores.moved(ShapeChange(scores.shape, after))
    if len(after) != len(scores.shape):
        return None
    spare = iter(at for at in range(len(after)) if at not in known)
    order = tuple(next(spare) if at is None else at for at in along)
    return scores.moved(ShapeChange(scores.shape, after, order))


def _reduce(scores: Scores, step: ScoresOp) -> Reduced:
    side = step.side(scores, step.op.argument(1, "dim", "axis"))
    kind: Any = _REDUCTIONS[step.op.name]
    return Reduced(
        scores.start, kind, side, detached_at=None if kind == "max" else detached_at(scores, step)
    )
