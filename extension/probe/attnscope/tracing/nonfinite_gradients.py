"""Finds the operation whose backward made a NaN or Inf."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.tensors.access import has_values, unobserved
from attnscope.tensors.graph import Gradients, Node, is_leaf, reachable
from attnscope.tracing.gradient_history import GradientHistories
from attnscope.tracing.origins import describe_origin


class BackwardTrace:
    """Notes the range of every gradient in one backward pass, without waiting for the device."""

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        # Sender, receiver and range. No sender: a gradient as it arrived, after hooks and sums.
        self._ranges: list[tuple[Node | None, Node, Tensor, Tensor]] = []
        self._sent_address: dict[Node, int] = {}
        self._enclosing: dict[Node, Node] = {}
        self._sources: dict[Node, tuple[Node, Tensor]] = {}
        self._arrived_bad: set[Node] = set()
        self.senders_of_nonfinite: set[Node] = set()
        self.view_histories = GradientHistories()
        # If the pass raises, this is the node that did.
        self.running: Node | None = None

    def watch(self, roots: list[Node]) -> None:
        # A reentrant checkpoint starts a backward pass inside a node of the outer one.
        enclosing = torch_api.current_node()
        self._enclosing.update((root, enclosing) for root in roots if enclosing is not None)
        for node in reachable(roots):
            if not is_leaf(node):
                self._handles.append(node.register_prehook(partial(self._start, node)))
                self._handles.append(node.register_hook(partial(self._note, node)))

    def _start(self, node: Node, _: Gradients) -> None:
        self.running = node

    def _note(self, node: Node, produced: Gradients, received: Gradients) -> None:
        self.running = None
        with unobserved():
            self.view_histories.note(node, produced, received)
            sent_address = self._sent_address.pop(node, None)
            for gradient in received:
                if (
                    gradient is not None
                    and has_values(gradient)
                    and gradient.data_ptr() != sent_address
                ):
                    self._ranges.append((None, node, *torch.aminmax(gradient)))
            for (receiver, _), gradient in zip(node.next_functions, produced):
                if gradient is not None and has_values(gradient):
                    self._ranges.append((node, receiver, *torch.aminmax(gradient)))
                    self._sent_address[receiver] = gradient.data_ptr()

    def finish(self) -> None:
        for handle in self._handles:
            handle.remove()
        by_device: defaultdict[torch.device, list[Tensor]] = defaultdict(list)
        for _, _, low, high in self._ranges:
            by_device[low.device] += [low, high]
        if all(torch.stack(bounds).isfinite().all() for bounds in by_device.values()):
            return
        for sender, receiver, low, high in self._ranges:
            if math.isfinite(low) and math.isfinite(high):
                continue
            if sender is None:
                self._arrived_bad.add(receiver)
            else:
                self._sources.setdefault(receiver, (sender, high))
                self.senders_of_nonfinite.add(sender)

    def origin_behind(self, receiver: Node, after: int = -1) -> Json | None:
        """Follows non-finite gradients back to the first node that sent one, if made `after`."""
        origin = None
        while source := self._sources.get(receiver) or self._enclosing_source(receiver):
            origin, receiver = source, source[0]
        if origin is None or torch_api.sequence_number(origin[0]) <= after:
            return None
        node, highest = origin
        return describe_origin(
            node, "incoming" if node in self._arrived_bad else "backward", highest
        )

    def _enclosing_source(self, root: Node) -> tuple[Node, Tensor] | None:
        return self._sources.get(self._enclosing[root]) if root in self._enclosing else None

    def origin_behind_weights(self) -> Json | None:
        leaf = next(filter(is_leaf, self._sources), None)
        return None if leaf is None else self.origin_behind(leaf)
