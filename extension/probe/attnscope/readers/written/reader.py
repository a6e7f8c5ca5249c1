"""Finds hand-written attention: a product, a softmax of it, and a product of that with v."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any, Union

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall
from attnscope.readers.context import ReaderContext
from attnscope.readers.written.call import NAME, as_product, is_unpaired, read_written
from attnscope.readers.written.rules import ScoresOp, normalised
from attnscope.readers.written.state import FirstProduct, Reduced, Scores, Unnormalised, Weighted
from attnscope.readers.written.steps import advance, advance_reduced
from attnscope.recording.calls import Calls
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import dtype_name, is_plain
from attnscope.tensors.graph import CallGraph, Node, next_sequence_number
from attnscope.tensors.table import TensorTable
from attnscope.tracing.operation import Operation
from attnscope.tracing.products import Product

State = Union[Scores, Reduced, Unnormalised, Weighted]
_DIVISIONS = {("div", "sum"), ("mul", "inverse-sum")}


def install(context: ReaderContext) -> None:
    context.operation_readers.append(_WrittenReader(context.recorder, context.calls).run)


class _WrittenReader:
    def __init__(self, recorder: Recorder, calls: Calls) -> None:
        self._recorder = recorder
        self._calls = calls
        # Each state is in a one-item list, which a tensor shares with its `.data`.
        self._states: TensorTable[list[State | None]] = TensorTable()

    def state_of(self, tensor: object) -> State | None:
        shared = self._states.get(tensor)
        return None if shared is None else shared[0]

    def run(self, op: Operation, compute: Callable[[], Any]) -> Any:
        if not (Product.is_one(op) or any(self._states.get(tensor) for tensor in op.tensors)):
            return compute()
        states = [self.state_of(tensor) for tensor in op.tensors]
        for state in states:
            if isinstance(state, Scores):
                state.note_use()
        product = Product.parse(op) if all(map(is_plain, op.tensors)) else None
        weights = self._with_weights_left(product) if product else None
        call = None
        if weights is not None and weights[0].stage == "weights":
            call = self._read(*weights)
        if call is not None:
            return self._calls.run(NAME, lambda: call, sys._getframe(), compute)
        first_sequence_number = next_sequence_number(op.tensors)
        try:
            returned = compute()
        except Exception as error:
            scores = (t for t, state in zip(op.tensors, states) if isinstance(state, Scores))
            if any(_has_scalar_out_of_range(op, each.dtype) for each in scores):
                self._calls.note_failure(NAME, error, sys._getframe())
            raise
        result = op.args[0] if op.name == "setitem" else returned
        result = result[0] if op.name == "max" and isinstance(result, tuple) else result
        if is_plain(result) and result.is_floating_point() and result.numel() > 0:
            try:
                self._follow(op, result, product, weights, first_sequence_number)
            except Exception:
                self._recorder.note_own_failure()
        return returned

    def _with_weights_left(self, product: Product) -> tuple[Scores, Product] | None:
        for each in (product, product.swapped()):
            state = self.state_of(each.left)
            if isinstance(state, Scores) and state.stage in ("weights", "exponentials"):
                return state, each
        return None

    def _read(self, scores: Scores, second_product: Product) -> AttentionCall | None:
        lineages = self._recorder.tracer.lineages
        if scores.has_lost_axes:
            if lineages.of(second_product.right).kind != "weight":
                self._calls.note_unreadable(NAME, "scores", sys._getframe(), scores.line)
            return None
        if is_unpaired(second_product):
            self._calls.note_unreadable(NAME, "unpaired", sys._getframe())
            return None
        try:
            return read_written(lineages, scores, second_product)
        except Exception:
            self._recorder.note_own_failure()
            return None

    def _follow(
        self,
        op: Operation,
        result: Tensor,
        product: Product | None,
        weights: tuple[Scores, Product] | None,
        first_sequence_number: int,
    ) -> None:
        state: State | None = None
        if weights is not None and weights[0].stage == "exponentials":
            state = Unnormalised(*weights, result.grad_fn, first_sequence_number)
        elif product is not None:
            state = None if weights else self._start(op, product, result, first_sequence_number)
        elif isinstance(pending := self.state_of(op.tensors[0]), Unnormalised):
            self._finish_late(op, pending, result, first_sequence_number)
        elif isinstance(pending, Weighted):
            self._finish_weighted(op, pending, result, first_sequence_number)
        else:
            state = self._weighted(op, result, first_sequence_number) or self._advance(op, result)
        if isinstance(state, Scores):
            self._end_chains(state)
        shared = self._states.get(op.tensors[0])
        if shared is not None and (result is op.tensors[0] or op.name == "data"):
            shared[0] = state
            self._states.set(result, shared)
        elif state is not None:
            self._states.set(result, [state])

    def _end_chains(self, scores: Scores) -> None:
        """Drops the operands' states, or a recurrent model would keep every step's tensors."""
        product = scores.start.product
        for tensor in (product.left, product.right, *(term.given for term in scores.terms[-1:])):
            state = self.state_of(tensor)
            if isinstance(state, Scores) and state.stage == "scores":
                self._states.discard(tensor)

    def _start(self, op: Operation, product: Product, result: Tensor, first: int) -> Scores | None:
        left, right = (
            self._recorder.tracer.lineages.of(t).kind for t in (product.left, product.right)
        )
        is_layer = right == "weight" and left != "weight" and product.right.squeeze().dim() > 1
        spelled = set(product.left_letters) & set(product.right_letters)
        if is_layer or len(product.summed) != 1 or product.summed not in spelled:
            return None
        scale = float(op.kwargs.get("alpha", 1))
        start = FirstProduct(product, result.grad_fn, first, op.line, dtype_name(result), scale)
        scores = Scores(start, tuple(result.shape), scale=scale)
        beta = float(op.kwargs.get("beta", 1))
        if op.name != "baddbmm" or beta == 0:
            return scores
        bias = op.tensors[0]
        return scores._replace(
            terms=(ScoresOp(op, result, result, None).term("add", bias, beta, bias),)
        )

    def _advance(self, op: Operation, result: Tensor) -> State | None:
        followed = [(tensor, self.state_of(tensor)) for tensor in op.tensors]
        reductions = [(t, state) for t, state in followed if isinstance(state, Reduced)]
        # If both operands are products, the one at the later stage is the scores.
        all_scores = [(t, state) for t, state in followed if isinstance(state, Scores)]
        if all_scores:
            subject, scores = max(
                all_scores, key=lambda pair: (pair[1].stage != "scores", not pair[1].has_lost_axes)
            )
            reduced = next((state for _, state in reductions if state.start is scores.start), None)
            advanced = advance(scores, ScoresOp(op, subject, result, reduced))
            is_masking = op.name in ("masked_fill", "where") and not op.may_write
            if (
                is_masking
                and isinstance(advanced, Scores)
                and len(advanced.terms) > len(scores.terms)
            ):
                scores.start.unused = (advanced.terms[-1], advanced.moves)
            return advanced
        if reductions and (op.name, reductions[0][1].kind) in _DIVISIONS:
            # The output is normalised, in place of the weights.
            reductions[0][1].start.summed.add(reductions[0][1].side or "both")
        if reductions:
            return advance_reduced(reductions[0][1], ScoresOp(op, reductions[0][0], result, None))
        return None

    def _finish_late(self, op: Operation, pending: Unnormalised, out: Tensor, first: int) -> None:
        total = self.state_of(op.tensors[-1])
        divides = isinstance(total, Reduced) and (op.name, total.kind) in _DIVISIONS
        if not divides or not isinstance(total, Reduced) or total.start is not pending.scores.start:
            return
        detached = pending.scores._replace(detached_at=total.detached_at)
        scores = normalised(detached, total.side)
        if scores is not None:
            self._finish(
                self._read(scores, pending.product),
                pending.node,
                pending.first_sequence_number,
                out,
                first,
            )

    def _weighted(self, op: Operation, result: Tensor, first: int) -> Weighted | None:
        if op.name != "mul" or len(op.tensors) != 2:
            return None
        for weights, values in (op.tensors, op.tensors[::-1]):
            scores = self.state_of(weights)
            if (
                isinstance(scores, Scores)
                and scores.stage == "weights"
                and not scores.has_lost_axes
            ):
                grown = [at for at, size in enumerate(weights.shape) if size != result.size(at)]
                if weights.dim() == result.dim() and len(grown) == 1:
                    return Weighted(scores, weights, values, grown[0], result.grad_fn, first)
        return None

    def _finish_weighted(self, op: Operation, pending: Weighted, out: Tensor, first: int) -> None:
        dim = op.argument(1, "dim", "axis")
        if op.name != "sum" or not isinstance(dim, int) or out.dim() == pending.weights.dim():
            return
        if dim % pending.weights.dim() != pending.value_dim:
            call = self._read(*as_product(pending, dim))
            self._finish(call, pending.node, pending.first_sequence_number, out, first)

    def _finish(
        self,
        call: AttentionCall | None,
        mixed: Node | None,
        mixed_from: int,
        out: Tensor,
        first: int,
    ) -> None:
        """Records a call whose last operation came after the one in which v was `mixed` in."""
        if call is None:
            return
        if mixed is not None and torch_api.GRADIENTS.is_on:
            v = call.sources[2]
            call.sources[2] = v._replace(exit=CallGraph(mixed, mixed_from).take_exit(v.tensor))
        self._calls.add_returned(call, sys._getframe(), out, first)


def _has_scalar_out_of_range(op: Operation, dtype: torch.dtype) -> bool:
    """As -1e9 is, when it fills scores in float16."""
    given = (*op.args, *op.kwargs.values())
    scalars = [each for each in given if isinstance(each, (int, float))]
    scalars += [t.item() for t in op.tensors if t.dim() == 0 and t.is_cpu and t.is_floating_point()]
    return any(torch.finfo(dtype).max < abs(each) < math.inf for each in scalars)
