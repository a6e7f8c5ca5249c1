"""The operations after a call, whose backward passes gave its gradient its strides."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from attnscope.tensors.access import in_float64, is_plain
from attnscope.tensors.graph import Node, operation_of
from attnscope.tensors.nested import is_nested
from attnscope.torch_api import internals
from attnscope.tracing.node_lines import line_of
from attnscope.tracing.view_history import STEPS_KEPT, Geometry, ViewHistory, ViewStep, geometry_of

# The names that scripts use, for nodes that are named differently.
_CALLED = {"unsafe_view": "reshape", "reshape_alias": "reshape", "addmm": "linear", "to_copy": "to"}


class _SentGradient(NamedTuple):
    sender: Node
    geometry: Geometry
    before: _SentGradient | None


class Misread(NamedTuple):
    """A non-contiguous nested gradient that PyTorch read as contiguous."""

    node: Node
    geometry: Geometry
    error: float


class GradientHistories:
    """Of one backward pass."""

    def __init__(self) -> None:
        self._sent: dict[tuple[Node, int], _SentGradient] = {}
        self.misreads: list[Misread] = []

    def note(
        self, node: Node, produced: Sequence[Tensor | None], received: Sequence[Tensor | None]
    ) -> None:
        arrivals = [self._sent.pop((node, at), None) for at in range(len(received))]
        by_storage = {sent.geometry.storage: sent for sent in arrivals if sent}
        for edge, gradient in zip(node.next_functions, produced):
            if is_plain(gradient):
                geometry = geometry_of(gradient)
                before = by_storage.get(geometry.storage) or _kept_order(arrivals, geometry)
                self._sent[edge] = _SentGradient(node, geometry, before)
        if type(node).__name__.startswith(internals.NESTED_VIEW_NODE):
            self._compare(node, produced[0], received[0])

    def _compare(self, node: Node, dense: Tensor | None, nested: Tensor | None) -> None:
        if dense is None or nested is None or not is_nested(nested) or nested.is_contiguous():
            return
        right = in_float64(nested.contiguous().values())
        if (
            right.shape == dense.shape
            and (error := (in_float64(dense) - right).norm() / right.norm()) > 0
        ):
            self.misreads.append(Misread(node, geometry_of(nested), float(error)))

    def of(self, receiver: Node, index: int, gradient: Tensor) -> ViewHistory:
        """From the operation that allocated the gradient, in the order of backward."""
        geometry = geometry_of(gradient)
        sent = self._sent.get((receiver, index))
        if sent is None or sent.geometry != geometry:
            return (ViewStep("given" if sent is None else "sum or hook", None, geometry),)
        return self.sent_to(receiver, index)

    def sent_to(self, receiver: Node, index: int = 0) -> ViewHistory:
        sent = self._sent.get((receiver, index))
        steps: list[ViewStep] = []
        while sent is not None and len(steps) < STEPS_KEPT:
            is_view = (
                sent.before is not None and sent.before.geometry.storage == sent.geometry.storage
            )
            steps.append(
                ViewStep(_name_of(sent.sender), line_of(sent.sender), sent.geometry, is_view)
            )
            sent = sent.before
        return tuple(reversed(steps))


def _kept_order(arrivals: list[_SentGradient | None], made: Geometry) -> _SentGradient | None:
    """An elementwise operation allocates its result in the order of its operand."""
    sent = arrivals[0] if len(arrivals) == 1 else None
    if sent is None or sent.geometry.shape != made.shape:
        return None
    order = made.order
    return sent if order == sent.geometry.order and order != sorted(order) else None


def _name_of(node: Node) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", operation_of(node)).lower()
    return _CALLED.get(name, name)
