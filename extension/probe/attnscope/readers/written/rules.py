"""What arithmetic between the two products does to hand-written attention's scores."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnscope.base.locations import Line
from attnscope.readers.written.state import MaskTerm, Reduced, Scores, Side
from attnscope.tensors.access import dtype_name
from attnscope.tensors.scores import HIDING_BIAS
from attnscope.tracing.operation import Operation
from attnscope.tracing.stack import evaluation_mode


class ScoresOp:
    """One operation, with the scores as one of its arguments."""

    def __init__(self, op: Operation, subject: Tensor, result: Tensor, reduced: Reduced | None):
        self.op, self.subject, self.result, self.reduced = op, subject, result, reduced
        self.is_first = bool(op.args) and op.args[0] is subject

    @property
    def other(self) -> Any:
        return self.op.argument(1, "other") if self.is_first else self.op.args[0]

    def side(self, scores: Scores, dim: Any) -> Side | None:
        dims = dim if isinstance(dim, (list, tuple)) else [dim]
        if not dims or not all(isinstance(each, int) for each in dims):
            return None
        sides = {scores.sides[each] for each in dims}
        return sides.pop() if len(sides) == 1 else None

    def term(self, how: Any, tensor: Tensor, value: float, given: Tensor) -> MaskTerm:
        aligned = tensor.detach()[(None,) * (self.result.dim() - tensor.dim())]
        return MaskTerm(how, aligned, value, self.op.line, given)


def number(value: Any) -> float | None:
    """A scalar, or a tensor that holds only one value."""
    if isinstance(value, (int, float)):
        return float(value)
    if not isinstance(value, Tensor) or value.numel() == 0 or value.dtype == torch.bool:
        return None
    low, high = torch.aminmax(value.detach())
    return float(low) if low == high else None


def detached_at(scores: Scores, step: ScoresOp) -> Line | None:
    return step.op.line if scores.start.node is not None and not torch.is_grad_enabled() else None


def _scaled(scores: Scores, step: ScoresOp, factor: float) -> Scores | None:
    if scores.stage != "scores":
        return None
    largest = torch.finfo(step.result.dtype).max

    def scaled(term: MaskTerm) -> MaskTerm:
        value = term.value * factor
        overflows = term.how == "fill" and abs(value) > largest
        return term._replace(value=value * torch.inf if overflows else value)

    return scores._replace(
        scale=scores.scale * factor,
        soft_cap=scores.soft_cap and scores.soft_cap * abs(factor),
        terms=tuple(map(scaled, scores.terms)),
    )


def _hidden(
    scores: Scores, step: ScoresOp, where: Tensor, value: float, given: Tensor
) -> Scores | None:
    if scores.stage == "scores":
        return scores._replace(terms=(*scores.terms, step.term("fill", where, value, given)))
    if value != 0:
        return None
    return scores._replace(terms=(*scores.terms, step.term("zero", where, 0, given)))


def _divided(scores: Scores, step: ScoresOp, total: Reduced) -> Scores | None:
    """Without keepdim, a row's sum broadcasts along the columns of a square matrix."""
    divisor = step.other.expand(scores.shape)
    own = [
        at for at, side in enumerate(scores.sides) if side == total.side and scores.shape[at] > 1
    ]
    if own and total.side != "both" and all(divisor.stride(at) != 0 for at in own):
        return scores._replace(stage="weights", normalised="misaligned")
    return normalised(scores, total.side)


def _triangle(scores: Scores, step: ScoresOp) -> Scores | None:
    kept = getattr(torch.ones(scores.shape[-2:], device=step.result.device), step.op.name)
    hidden = kept(step.op.argument(1, "diagonal", default=0)) == 0
    return _hidden(scores, step, hidden, 0.0, hidden)


def normalised(scores: Scores, side: Side | None) -> Scores | None:
    if scores.stage not in ("exponentials", "weights"):
        return None
    if scores.stage == "weights" and scores.normalised != side:
        scores.start.summed.add(side or "both")
        return None
    # A weight that was zeroed before normalising is equivalent to a masked score.
    terms = tuple(
        term._replace(how="fill", value=-torch.inf) if term.how == "zero" else term
        for term in scores.terms
    )
    return scores._replace(stage="weights", normalised=side, terms=terms, sinks=None)


def _multiply(scores: Scores, step: ScoresOp) -> Scores | None:
    other = step.other
    if step.reduced and step.reduced.kind == "inverse-sum":
        return _divided(scores, step, step.reduced)
    if (factor := number(other)) is not None:
        return scores if factor == 1 else _scaled(scores, step, factor)
    if (
        isinstance(other, Tensor)
        and not other.requires_grad
        and ((other == 0) | (other == 1)).all()
    ):
        return _hidden(scores, step, other == 0, 0.0, other)
    return None


def _divide(scores: Scores, step: ScoresOp) -> Scores | None:
    if step.reduced and step.reduced.kind == "sum":
        return _divided(scores, step, step.reduced)
    divisor = number(step.other)
    return _scaled(scores, step, 1 / divisor) if step.is_first and divisor else None


def _add(scores: Scores, step: ScoresOp, sign: float = 1.0) -> Scores | None:
    other = step.other
    if scores.stage != "scores" or not isinstance(other, Tensor) or other.dim() == 0:
        return None
    factor = sign * float(step.op.kwargs.get("alpha", 1))
    return scores._replace(terms=(*scores.terms, step.term("add", other, factor, other)))


def _subtract(scores: Scores, step: ScoresOp) -> Scores | None:
    if not step.is_first or scores.stage != "scores":
        return None
    if step.reduced is None:
        return _add(scores, step, -1.0)
    if step.reduced.kind == "logsumexp":
        return _softmax(scores, step, step.reduced.side)._replace(stage="log-weights")
    return scores._replace(shift="row" if step.reduced.side else "global")


def _masked_fill(scores: Scores, step: ScoresOp) -> Scores | None:
    mask, value = step.op.argument(1, "mask"), number(step.op.argument(2, "value"))
    return None if value is None else _hidden(scores, step, mask.bool(), value, mask)


def _where(scores: Scores, step: ScoresOp) -> Scores | None:
    op = step.op
    condition, kept = (
        (op.args[1], op.args[0]) if step.is_first else (op.args[0], op.argument(1, "input"))
    )
    is_kept_if_true = kept is step.subject
    value = number(op.argument(2, "other") if is_kept_if_true else kept)
    if value is None:
        return None
    return _hidden(scores, step, condition.bool() ^ is_kept_if_true, value, condition)


def _assign(scores: Scores, step: ScoresOp) -> Scores | None:
    value = number(step.op.args[2])
    if value is None:
        return None
    where = torch.zeros_like(step.result, dtype=torch.bool)
    where[step.op.args[1]] = True
    return _hidden(scores, step, where, value, where)


def _floor(scores: Scores, step: ScoresOp) -> Scores | None:
    """Clamping at the dtype's minimum only keeps a sum of masks from reaching -inf."""
    floor = number(step.op.argument(1, "min", "other"))
    is_low = floor is not None and floor <= HIDING_BIAS and step.op.argument(2, "max") is None
    return scores if is_low else None


def _tanh(scores: Scores, _: ScoresOp) -> Scores | None:
    is_first = scores.stage == "scores" and not scores.terms and scores.soft_cap is None
    return scores._replace(soft_cap=1.0) if is_first else None


def _softmax(scores: Scores, step: ScoresOp, side: Side | None) -> Scores:
    return scores._replace(
        stage="weights",
        normalised=side,
        shift="row",
        line=step.op.line,
        dtype=dtype_name(step.subject),
        detached_at=scores.detached_at or detached_at(scores, step),
    )


def _softmax_call(scores: Scores, step: ScoresOp) -> Scores | None:
    if scores.stage != "scores":
        return None
    dim = step.op.argument(1, "dim", "axis")
    if dim is None:  # PyTorch's deprecated default
        dim = 0 if len(scores.shape) in (1, 3) else 1
    weights = _softmax(scores, step, step.side(scores, dim))
    return weights._replace(stage="log-weights") if "log" in step.op.name else weights


def _exp(scores: Scores, step: ScoresOp) -> Scores | None:
    if scores.stage == "log-weights":
        return scores._replace(stage="weights")
    if scores.stage != "scores":
        return None
    # In place, the argument has been overwritten, so it is recovered from the result.
    top = step.result.detach().amax().log() if step.op.may_write else step.subject.detach().amax()
    return scores._replace(
        exponent=float(top) if top.isfinite() else None,
        stage="exponentials",
        uses_plain_exp=True,
        line=step.op.line,
        dtype=dtype_name(step.result),
    )


def _normalize(scores: Scores, step: ScoresOp) -> Scores | None:
    if step.op.argument(1, "p") != 1:
        return None
    side = step.side(scores, step.op.argument(2, "dim", default=1))
    return normalised(scores, side)


def _dropout(scores: Scores, step: ScoresOp) -> Scores | None:
    probability = float(step.op.argument(1, "p", default=0.5))
    if probability == 0 or not step.op.argument(2, "training", "train", default=True):
        return scores
    if scores.stage == "scores" or probability == 1:
        return None
    return scores._replace(
        dropout=1 - (1 - scores.dropout) * (1 - probability),
        evaluating=evaluation_mode(sys._getframe()),
        dropout_line=step.op.line,
    )


RULES: dict[str, Callable[[Scores, ScoresOp], Scores | None]] = {
    "mul": _multiply,
    "div": _divide,
    "neg": lambda scores, step: _scaled(scores, step, -1),
    "add": _add,
    "sub": _subtract,
    "masked_fill": _masked_fill,
    "where": _where,
    "setitem": _assign,
    **dict.fromkeys(("tril", "triu"), _triangle),
    **dict.fromkeys(("clamp", "clamp_min", "max", "maximum"), _floor),
    "tanh": _tanh,
    **dict.fromkeys(("softmax", "log_softmax", "safe_softmax", "special_softmax"), _softmax_call),
    "exp": _exp,
    "normalize": _normalize,
    "dropout": _dropout,
}
