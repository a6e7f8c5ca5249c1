"""One pass in which every projection gives the same vector at all positions.

Then only what follows a projection, such as a rotation, can make the scores depend on position.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.rerun.changes import substitute
from attnscope.experiments.model.rerun.rerun import LIBRARY_ATTENTION, SDPA, Proceed
from attnscope.experiments.model.rerun.trace import ATTENTION, Node, Trace, pseudo_random
from attnscope.tensors.access import is_view_of_weight
from attnscope.tracing.operation import PRODUCTS, Operation

_FEWEST_POSITIONS = 4
_MOST_LAYERS = 256
_EXCHANGES = {"cat", "concat", "stack", "flatten", "reshape", "view", "flip", "roll"}
_TRIGONOMETRY = {"cos", "sin", "polar"}


class Rotated(NamedTuple):
    """One attention's scores, as (samples, heads, positions), over the size of a typical score."""

    attention: Node
    # The operations that multiply by a table of cosines or sines.
    rotations: list[Node]
    tables: list[Node]
    is_one_sided: bool
    # The operations that exchange the channels of each pair, and whether one lacks its minus sign.
    exchanges: list[Node]
    lacks_sign: bool
    # Of each query with its own key, with the one before, and with the first.
    own: Tensor
    previous: Tensor
    first: Tensor


class RotaryScores:
    """A step."""

    def __init__(self, call: Invocation) -> None:
        self.trace = Trace(call, self._note)
        self.found: list[Rotated] = []
        self._projections: set[Node] = set()
        self._content: set[Node] = set()
        self._learned: set[Node] = set()
        self._factors: dict[Node, tuple[Tensor, Node | None]] = {}
        self._vectors: dict[Node, Tensor] = {}
        self._awaiting_softmax: dict[Node, Rotated] = {}
        self._count = 0

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        return self.trace(op, lambda same: self._made_constant(same, proceed))

    def _made_constant(self, op: Operation, proceed: Proceed) -> Any:
        if op.name.startswith("dropout"):
            return op.args[0]
        if op.name == "mul" and len(op.tensors) == 2:
            # One factor for a whole position, as in log-n scaling, is no part of a rotation.
            own, factor = sorted(
                op.tensors, key=lambda each: self.trace.producers.get(each) not in self._content
            )
            is_mixed = (
                self.trace.producers.get(own) in self._content
                and self.trace.producers.get(factor) not in self._content
            )
            if is_mixed and factor.numel() > 1 and factor.size(-1) == 1 and own.size(-1) > 1:
                op = substitute(op, factor, torch.ones_like(factor))
        result = proceed(op)
        if not _is_projection(op):
            return result
        self._count += 1
        shape = [1] * result.ndim
        axis = 1 if op.name.startswith("conv") else -1
        shape[axis] = result.size(axis)
        vector = pseudo_random(shape[axis], result.device, self._count).view(shape)
        return result.copy_(vector.expand_as(result))

    def _note(self, node: Node, op: Operation, result: Tensor) -> None:
        is_content = [each in self._content for each in node.parents]
        if _is_projection(op):
            self._projections.add(node)
        if any(is_content) or node in self._projections:
            self._content.add(node)
        if node.uses_weight or any(each in self._learned for each in node.parents):
            self._learned.add(node)
        if node.name == "mul" and sum(is_content) == 1 and len(is_content) == 2:
            factor, parent = op.tensors[is_content[0]], node.parents[is_content[0]]
            if (
                not (isinstance(factor, nn.Parameter) or parent in self._learned)
                and factor.numel() > 1
                and result.numel() > 0
            ):
                self._factors[node] = (factor, parent)
                content = op.tensors[not is_content[0]]
                self._vectors[node] = content[(0,) * (content.ndim - 1)].clone()
        if len(self.found) >= _MOST_LAYERS:
            return
        if node.name in (SDPA, LIBRARY_ATTENTION):
            self._note_call(node, op)
        elif node.name in PRODUCTS and len(is_content) > 1 and all(is_content[-2:]):
            self._note_product(node, op, result)
        elif node.name == "softmax" and self._awaiting_softmax:
            products = node.ancestors(
                lambda each: each.name in PRODUCTS or each in self._projections
            )
            found = [
                self._awaiting_softmax[each] for each in products if each in self._awaiting_softmax
            ]
            # Scores may be a sum of products, for a rotated part of the head and a plain one.
            self.found += found[:1]
            self._awaiting_softmax.clear()

    def _note_call(self, node: Node, op: Operation) -> None:
        q, k = op.kwargs.get("arranged", op.tensors[:2])
        if q is None or k is None or q.is_nested or q.size(-2) != k.size(-2) or q.ndim != k.ndim:
            return
        q, k = (_by_sample(each.float()) for each in (q, k))
        k = k.repeat_interleave(q.size(1) // k.size(1), 1)
        scores = [
            (q * k).sum(-1),
            (q[..., 1:, :] * k[..., :-1, :]).sum(-1),
            (q * k[..., :1, :]).sum(-1),
        ]
        sides = [node.parents[0], node.parents[min(1, len(node.parents) - 1)]]
        if rotated := self._rotated(node, sides, scores, _typical_score(q, k, q.size(-1))):
            self.found.append(rotated)

    def _note_product(self, node: Node, op: Operation, result: Tensor) -> None:
        if result.ndim < 2 or result.size(-1) != result.size(-2) or result.is_complex():
            return
        q, k = op.tensors[-2:]
        if op.name == "baddbmm":
            result = q @ k
        scores = _by_sample(result)
        width = q.numel() * result.size(-1) // result.numel()
        picked = [scores.diagonal(0, -2, -1), scores.diagonal(-1, -2, -1), scores[..., 0]]
        if rotated := self._rotated(
            node, node.parents[-2:], picked, _typical_score(q, k, max(1, width))
        ):
            self._awaiting_softmax[node] = rotated

    def _rotated(
        self, node: Node, sides: list[Node | None], scores: list[Tensor], typical: Tensor
    ) -> Rotated | None:
        if scores[0].size(-1) < _FEWEST_POSITIONS or sides[0] is None or sides[1] is None:
            return None
        since = [list(each.ancestors(self._projections.__contains__)) for each in sides if each]
        if any(
            each.name in ATTENTION for side in since for each in side
        ) or not self._is_self_attention(since):
            return None
        rotations = [self._rotations_in(side) for side in since]
        if not any(rotations):
            return None
        own, previous, first = (each.float().div(typical).cpu() for each in scores)
        ordered = sorted({*rotations[0], *rotations[1]}, key=lambda each: each.index)
        tables = [parent for _, parent in map(self._factors.__getitem__, ordered) if parent]
        operands = [next(each for each in one.parents if each in self._content) for one in ordered]
        exchanges = [each for each in operands if each and each.name in _EXCHANGES]
        return Rotated(
            node,
            ordered,
            tables,
            not all(rotations),
            exchanges,
            self._lacks_sign(ordered),
            own,
            previous,
            first,
        )

    def _lacks_sign(self, rotations: list[Node]) -> bool:
        """In x * cos + y * sin, half of y is negated, unless the table holds the sign."""
        if len(rotations) < 2 or any(self._factors[each][0].is_complex() for each in rotations):
            return False
        x, y = (self._vectors[each].float() for each in rotations[:2])
        sines = self._factors[rotations[1]][0]
        if (
            x.shape != y.shape
            or sines.ndim < 2
            or not torch.allclose(x.sort().values, y.sort().values)
        ):
            return False
        return not torch.equal(x, y) and bool((sines.flatten(0, -2)[:2] >= 0).all())

    def _is_self_attention(self, sides: list[list[Node]]) -> bool:
        """Whether q and k are projected from one tensor, directly or through a low-rank layer."""

        def inputs_of(nodes: list[Node], depth: int) -> set[object]:
            found: set[object] = set()
            for projection in self._projections.intersection(nodes):
                found.add(projection)
                for parent in projection.parents:
                    if parent is None:
                        continue
                    found.add(parent)
                    if depth > 0:
                        nearby = itertools.islice(
                            parent.ancestors(self._projections.__contains__), 12
                        )
                        found |= inputs_of(list(nearby), depth - 1)
                found.update(projection.argument_ids)
            return found

        return bool(inputs_of(sides[0], 1) & inputs_of(sides[1], 1))

    def _rotations_in(self, nodes: list[Node]) -> list[Node]:
        products = [each for each in nodes if each in self._factors]
        found = set()
        for node in products:
            factor, parent = self._factors[node]
            if factor.is_complex() or (
                parent and any(each.name in _TRIGONOMETRY for each in parent.ancestors())
            ):
                found.add(node)
        for one, other in itertools.combinations(set(products) - found, 2):
            if _are_cosines_and_sines(self._factors[one][0], self._factors[other][0]):
                found.update((one, other))
        return list(found)


def _is_projection(op: Operation) -> bool:
    is_linear = op.name in ("linear", "addmm", "conv1d", "conv2d") or op.name in PRODUCTS
    return is_linear and (op.name == "linear" or any(map(is_view_of_weight, op.tensors)))


def _by_sample(tensor: Tensor) -> Tensor:
    """As (samples, heads, positions, last axis). With three axes, the first is taken for heads."""
    return tensor.flatten(1, -3) if tensor.ndim > 3 else tensor.reshape(1, -1, *tensor.shape[-2:])


def _typical_score(q: Tensor, k: Tensor, width: int) -> Tensor:
    sizes = [each.float().square().mean().sqrt() for each in (q, k)]
    return (sizes[0] * sizes[1] * math.sqrt(width)).clamp(min=1e-30)


def _are_cosines_and_sines(one: Tensor, other: Tensor) -> bool:
    """For tables that were computed before the pass. A mask and its complement are not such."""
    if one.shape != other.shape or not (one.is_floating_point() and other.is_floating_point()):
        return False
    radii = one.float().square() + other.float().square()
    return bool(radii.max() < 1.05 * radii.min() and len(torch.unique(one.float())) > 2)
