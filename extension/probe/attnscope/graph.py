"""Walks over the autograd graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

# Autograd's node classes are generated in C++ and share no Python type.
Node = Any
Edge = tuple[Node, int]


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
    return type(node).__name__ == "AccumulateGrad"


def is_fused_attention(node: Node) -> bool:
    return type(node).__name__.startswith("ScaledDotProduct")


def _is_cast_of_leaf(node: Node) -> bool:
    return type(node).__name__.startswith("ToCopyBackward") and is_leaf(node.next_functions[0][0])


def _leads_to(node: Node, output: int, tensor: Tensor) -> bool:
    if _is_cast_of_leaf(node):
        node = node.next_functions[0][0]
    if is_leaf(node):
        return node.variable is tensor
    return node is tensor.grad_fn and output == tensor.output_nr


class CallGraph:
    """The nodes that one attention call added, and the edges by which its gradients leave.

    A tensor hook would give the sum over all of a tensor's consumers, and aliasing the inputs to
    separate them changes bits. Hooks on these edges do neither.
    """

    def __init__(self, out: Tensor, first_sequence_number: int, mask: Tensor | None) -> None:
        self._first = first_sequence_number
        self._mask = mask
        self.nodes: list[Node] = []
        # Depth first, which is q, k, v for the fused kernels and the math backend alike.
        self.exits: list[Edge] = []
        self.mask_exit: Edge | None = None
        self._visit(out.grad_fn)

    def _visit(self, node: Node) -> None:
        self.nodes.append(node)
        for index, (following, output) in enumerate(node.next_functions):
            if following is None or following in self.nodes:
                continue
            # Autocast caches a leaf's cast, and so shares it among q, k, v and other calls.
            shared = is_leaf(following) or _is_cast_of_leaf(following)
            if not shared and following._sequence_nr() >= self._first:
                self._visit(following)
            elif self._mask is not None and _leads_to(following, output, self._mask):
                self.mask_exit = (node, index)
            else:
                self.exits.append((node, index))

    @property
    def backend(self) -> str:
        name = next((type(node).__name__ for node in self.nodes if is_fused_attention(node)), None)
        if name is None:
            return "math"
        known = {
            "ForCpu": "cpu-flash",
            "Flash": "flash",
            "Efficient": "efficient",
            "Cudnn": "cudnn",
        }
        return next((backend for part, backend in known.items() if part in name), "fused")
