"""Finds hand-written attention: a product, a softmax of it, and a product of that with v."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Union

from torch import Tensor

from attnscope import torch_api
from attnscope.attention import AttentionCalls
from attnscope.following.operation import Operation
from attnscope.following.products import Product
from attnscope.following.table import TensorTable
from attnscope.graph import CallGraph, Node, next_sequence_number
from attnscope.readers import written_request
from attnscope.readers.written_rules import Step, normalised
from attnscope.readers.written_state import Reduced, Scores, Start, Unnormalised, Weighted
from attnscope.readers.written_steps import advance, advance_reduced
from attnscope.recorder import Recorder
from attnscope.request import Request
from attnscope.tensors import dtype_name, is_plain

State = Union[Scores, Reduced, Unnormalised, Weighted]
_DIVISIONS = {("div", "sum"), ("mul", "inverse-sum")}


class WrittenAttention:
    def __init__(self, recorder: Recorder, calls: AttentionCalls) -> None:
        self._recorder = recorder
        self._calls = calls
        # In a list, which `.data` shares with its source.
        self._states: TensorTable[list[State | None]] = TensorTable()

    def state_of(self, tensor: object) -> State | None:
        box = self._states.get(tensor)
        return None if box is None else box[0]

    def concerns(self, op: Operation) -> bool:
        return Product.is_one(op) or any(self._states.get(tensor) for tensor in op.tensors)

    def run(self, op: Operation, compute: Callable[[], Any]) -> Any:
        states = [self.state_of(tensor) for tensor in op.tensors]
        for state in states:
            if isinstance(state, Scores):
                state.note_use()
        product = Product.parse(op) if all(map(is_plain, op.tensors)) else None
        weights = self._with_weights_left(product) if product else None
        request = None
        if weights is not None and weights[0].stage == "weights":
            request = self._read(*weights)
        if request is not None:
            name = written_request.NAME
            return self._calls.run(name, lambda: request, sys._getframe(), compute)
        first_sequence_number = next_sequence_number(op.tensors)
        try:
            returned = compute()
        except Exception as error:
            if any(isinstance(state, Scores) for state in states) and "overflow" in str(error):
                self._calls.note_failure(written_request.NAME, error, sys._getframe())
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

    def _read(self, scores: Scores, mixing: Product) -> Request | None:
        lineages = self._recorder.follower.lineages
        if scores.is_lost:
            if lineages.of(mixing.right).kind != "weight":
                name = written_request.NAME
                self._calls.note_unreadable(name, "scores", sys._getframe(), scores.line)
            return None
        if written_request.is_unpaired(mixing):
            self._calls.note_unreadable(written_request.NAME, "unpaired", sys._getframe())
            return None
        try:
            return written_request.read(lineages, scores, mixing)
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
        box = self._states.get(op.tensors[0])
        if box is not None and (result is op.tensors[0] or op.name == "data"):
            box[0] = state
            self._states.set(result, box)
        elif state is not None:
            self._states.set(result, [state])

    def _end_chains(self, scores: Scores) -> None:
        """A state holds its operands. If theirs lived on, a recurrence would hold all its past."""
        product = scores.start.product
        for tensor in (product.left, product.right, *(term.given for term in scores.terms[-1:])):
            state = self.state_of(tensor)
            if isinstance(state, Scores) and state.stage == "scores":
                self._states.discard(tensor)

    def _start(self, op: Operation, product: Product, result: Tensor, first: int) -> Scores | None:
        left, right = (
            self._recorder.follower.lineages.of(t).kind for t in (product.left, product.right)
        )
        is_layer = right == "weight" and left != "weight" and product.right.squeeze().dim() > 1
        spelled = set(product.left_letters) & set(product.right_letters)
        if is_layer or len(product.summed) != 1 or product.summed not in spelled:
            return None
        scale = float(op.kwargs.get("alpha", 1))
        start = Start(product, result.grad_fn, first, op.line, dtype_name(result), scale)
        scores = Scores(start, tuple(result.shape), scale=scale)
        beta = float(op.kwargs.get("beta", 1))
        if op.name != "baddbmm" or beta == 0:
            return scores
        bias = op.tensors[0]
        return scores._replace(
            terms=(Step(op, result, result, None).term("add", bias, beta, bias),)
        )

    def _advance(self, op: Operation, result: Tensor) -> State | None:
        followed = [(tensor, self.state_of(tensor)) for tensor in op.tensors]
        reductions = [(t, state) for t, state in followed if isinstance(state, Reduced)]
        # Of two sums of products, the one further along is the scores, and the other a bias.
        all_scores = [(t, state) for t, state in followed if isinstance(state, Scores)]
        if all_scores:
            subject, scores = max(
                all_scores, key=lambda pair: (pair[1].stage != "scores", not pair[1].is_lost)
            )
            reduced = next((state for _, state in reductions if state.start is scores.start), None)
            advanced = advance(scores, Step(op, subject, result, reduced))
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
            return advance_reduced(reductions[0][1], Step(op, reductions[0][0], result, None))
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
            if isinstance(scores, Scores) and scores.stage == "weights" and not scores.is_lost:
                grown = [at for at, size in enumerate(weights.shape) if size != result.size(at)]
                if weights.dim() == result.dim() and len(grown) == 1:
                    return Weighted(scores, weights, values, grown[0], result.grad_fn, first)
        return None

    def _finish_weighted(self, op: Operation, pending: Weighted, out: Tensor, first: int) -> None:
        dim = op.argument(1, "dim", "axis")
        if op.name != "sum" or not isinstance(dim, int) or out.dim() == pending.weights.dim():
            return
        if dim % pending.weights.dim() != pending.value_dim:
            request = self._read(*written_request.as_product(pending, dim))
            self._finish(request, pending.node, pending.first_sequence_number, out, first)

    def _finish(
        self, request: Request | None, mixed: Node | None, mixed_from: int, out: Tensor, first: int
    ) -> None:
        """Records a call whose last operation came after the one in which v was `mixed` in."""
        if request is None:
            return
        if mixed is not None and torch_api.GRADIENTS.is_on:
            v = request.sources[2]
            request.sources[2] = v._replace(exit=CallGraph(mixed, mixed_from).take_exit(v.tensor))
        caller = sys._getframe()
        self._calls.finish(self._calls.begin(request, caller), request, caller, out, first)
