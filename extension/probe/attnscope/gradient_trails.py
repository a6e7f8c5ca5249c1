"""The operations after a call, whose backward passes gave its gradient its strides."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from attnscope.following.trails import STEPS_KEPT, Placement, Step, Trail, placement_of
from attnscope.graph import Node
from attnscope.nested import is_nested
from attnscope.node_lines import line_of
from attnscope.origins import operation_of
from attnscope.tensors import is_plain

# The operations that scripts call, for the nodes that they leave.
_CALLED = {"unsafe_view": "reshape", "reshape_alias": "reshape", "addmm": "linear", "to_copy": "to"}


class _Hop(NamedTuple):
    sender: Node
    placement: Placement
    before: _Hop | None


class Misread(NamedTuple):
    """A nested tensor's gradient that PyTorch took for contiguous on its way to a dense one."""

    node: Node
    placement: Placement
    error: float


class GradientTrails:
    """Of one backward pass."""

    def __init__(self) -> None:
        self._sent: dict[tuple[Node, int], _Hop] = {}
        self.misreads: list[Misread] = []

    def note(
        self, node: Node, produced: Sequence[Tensor | None], received: Sequence[Tensor | None]
    ) -> None:
        hops = [self._sent.pop((node, at), None) for at in range(len(received))]
        by_storage = {hop.placement.storage: hop for hop in hops if hop}
        for edge, gradient in zip(node.next_functions, produced):
            if is_plain(gradient):
                placement = placement_of(gradient)
                before = by_storage.get(placement.storage) or _kept_order(hops, placement)
                self._sent[edge] = _Hop(node, placement, before)
        if type(node).__name__.startswith("NestedViewFromBuffer"):
            self._compare(node, produced[0], received[0])

    def _compare(self, node: Node, dense: Tensor | None, nested: Tensor | None) -> None:
        if dense is None or nested is None or not is_nested(nested) or nested.is_contiguous():
            return
        right = nested.contiguous().values().double()
        if right.shape == dense.shape and (error := (dense - right).norm() / right.norm()) > 0:
            self.misreads.append(Misread(node, placement_of(nested), float(error)))

    def of(self, receiver: Node, index: int, gradient: Tensor) -> Trail:
        """From the operation that allocated the gradient, in the order of backward."""
        placement = placement_of(gradient)
        hop = self._sent.get((receiver, index))
        if hop is None or hop.placement != placement:
            return (Step("given" if hop is None else "sum or hook", None, placement),)
        return self.sent_to(receiver, index)

    def sent_to(self, receiver: Node, index: int = 0) -> Trail:
        hop = self._sent.get((receiver, index))
        steps: list[Step] = []
        while hop is not None and len(steps) < STEPS_KEPT:
            is_view = (
                hop.before is not None and hop.before.placement.storage == hop.placement.storage
            )
            steps.append(Step(_name_of(hop.sender), line_of(hop.sender), hop.placement, is_view))
            hop = hop.before
        return tuple(reversed(steps))


def _kept_order(hops: list[_Hop | None], made: Placement) -> _Hop | None:
    """An elementwise operation allocates its result in the order of its operand."""
    hop = hops[0] if len(hops) == 1 else None
    if hop is None or hop.placement.shape != made.shape:
        return None
    order = made.order
    return hop if order == hop.placement.order and order != sorted(order) else None


def _name_of(node: Node) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", operation_of(node)).lower()
    return _CALLED.get(name, name)
