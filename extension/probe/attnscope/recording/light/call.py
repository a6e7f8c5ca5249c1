"""A call under `watch`, from its arguments until its gradients have come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from attnscope.attention_call import GRADIENT_ROLES, AttentionCall
from attnscope.experiments.model.model_call import ModelCall
from attnscope.recording.record import CallRecord
from attnscope.tensors.access import Arrange, as_it_is
from attnscope.tensors.dtensor import can_arrange
from attnscope.tensors.graph import CallGraph, Gradients, Node
from attnscope.tensors.nested import packed

# For each gradient that leaves a node: its place among the node's results, its role and its view.
Exits = list[tuple[int, str, Arrange]]
Listener = Callable[["LightCall"], None]

FUSED_EXITS: Exits = [(0, "dq", as_it_is), (1, "dk", as_it_is), (2, "dv", as_it_is)]


def exits_by_node(call: AttentionCall, graph: CallGraph) -> dict[Node, Exits]:
    exits: defaultdict[Node, Exits] = defaultdict(list)
    for source, edge in call.exits(graph):
        if edge is not None:
            views = source.views.items()
            exits[edge[0]] += [(edge[1], GRADIENT_ROLES[role], view) for role, view in views]
    return exits


class Forward(NamedTuple):
    record: CallRecord
    # As the script gave them, where arranging them can wait.
    q: Tensor
    k: Tensor


class LightCall:
    """The graph's hooks hold it, so it is freed with the graph."""

    model_call: ModelCall | None = None
    is_checkpointed = is_recompute = _has_arrived = False

    def __init__(self, forward: Forward, arrange_out: Arrange) -> None:
        self.site, self.order = forward.record.site, forward.record.order
        # None between a checkpoint's two forward passes, and after backward.
        self.forward: Forward | None = forward
        self.backend: str | None = None
        self.arrange_out = arrange_out
        self._awaited = 0
        self._gradients: list[tuple[str, Arrange, Tensor | None]] = []

    def hook(
        self, last: Node, output: int, exits: dict[Node, Exits], arrive: Listener, end: Listener
    ) -> None:
        self._awaited = len(exits)
        last.register_prehook(partial(self._on_arrival, output, arrive))
        for node, own in exits.items():
            node.register_hook(partial(self._on_exit, own, end))

    def take_gradients(self) -> dict[str, Tensor]:
        held, self._gradients = self._gradients, []
        return {
            role: each if arrange is as_it_is and not each.is_nested else arrange(packed(each))
            for role, arrange, each in held
            if each is not None and can_arrange(arrange, each)
        }

    def _on_arrival(self, output: int, then: Listener, given: Gradients) -> None:
        gradient = given[output]
        if gradient is None or not can_arrange(self.arrange_out, gradient):
            return
        if not self._has_arrived:
            self._has_arrived = True
            self._gradients.append(("gradOut", self.arrange_out, gradient))
            then(self)

    def _on_exit(self, exits: Exits, then: Listener, made: Gradients, _: Gradients) -> None:
        if self._gradients:
            self._gradients += [(role, arrange, made[place]) for place, role, arrange in exits]
            self._awaited -= 1
            if self._awaited == 0:
                then(self)
