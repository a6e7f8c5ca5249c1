"""Walks over the autograd graph."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, Optional

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.tensors.dtensor import in_graph
from attnscope.torch_api import internals

# Autograd's node classes are generated in C++ and share no Python type.
Node = Any
Edge = tuple[Node, int]
# What a node's hooks are given.
Gradients = tuple[Optional[Tensor], ...]


def reachable(roots: Iterable[Node]) -> Iterator[Node]:
    seen = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending.extend(following for following, _ in node.next_functions)


def is_leaf(node: Node) -> bool:
    return type(node).__name__ == internals.LEAF_NODE


def is_fused_attention(node: Node) -> bool:
    return type(node).__name__.startswith(internals.FUSED_NODES)


def fused_backend_of(node: Node) -> str:
    return backend_named(type(node).__name__)


@functools.cache
def backend_named(name: str) -> str:
    return next(
        (backend for part, backend in internals.NODE_BACKENDS.items() if part in name), "fused"
    )


def _is_cast_of_leaf(node: Node) -> bool:
    return type(node).__name__.startswith(internals.CAST_NODE) and is_leaf(
        node.next_functions[0][0]
    )


def _leads_to(node: Node, output: int, tensor: Tensor) -> bool:
    if node is tensor.grad_fn:
        return output == tensor.output_nr
    if _is_cast_of_leaf(node):
        node = node.next_functions[0][0]
    return is_leaf(node) and node.variable is tensor


def next_sequence_number(inputs: Iterable[Tensor]) -> int:
    # Reading `grad_fn` can create a node for a modified view, and that node is not the call's.
    for tensor in inputs if torch.is_grad_enabled() else ():
        _ = in_graph(tensor).grad_fn
    return torch_api.next_sequence_number()


class CallGraph:
    """The nodes that one operation added, and the edges by which its gradients leave.

    A tensor hook would give the sum over all of a tensor's consumers, and aliasing the inputs to
    separate them changes bits. Hooks on these edges do neither.
    """

    def __init__(self, last: Node, first_sequence_number: int) -> None:
        self._first = first_sequence_number
        self.nodes: list[Node] = []
        self._exits: list[Edge] = []
        self._visit(last)

    def _visit(self, node: Node) -> None:
        self.nodes.append(node)
        for index, (following, _) in enumerate(node.next_functions):
            if following is None or following in self.nodes:
                continue
            # Autocast caches a leaf's cast, and so shares it among q, k, v and other calls.
            shared = is_leaf(following) or _is_cast_of_leaf(following)
            if not shared and torch_api.sequence_number(following) >= self._first:
                self._visit(following)
            else:
                self._exits.append((node, index))

    def take_exit(self, tensor: Tensor) -> Edge | None:
        """If one tensor is several inputs, the depth-first order of its edges is their order."""
        for edge in self._exits:
            following, output = edge[0].next_functions[edge[1]]
            if _leads_to(following, output, in_graph(tensor)):
                self._exits.remove(edge)
                return edge
        return None

    @property
    def backend(self) -> str:
        return next(map(fused_backend_of, filter(is_fused_attention, self.nodes)), "math")


def graph_of(out: Tensor, first_sequence_number: int) -> CallGraph | None:
    is_followed = out.grad_fn is not None and torch_api.GRADIENTS.is_on
    return CallGraph(out.grad_fn, first_sequence_number) if is_followed else None


def operation_of(node: Node) -> str:
    return re.sub(r"Backward\d*$", "", type(node).__name__)
