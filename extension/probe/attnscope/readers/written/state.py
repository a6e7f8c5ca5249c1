"""What a tensor is, part-way through hand-written attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor

from attnscope.base.locations import Line
from attnscope.tensors.graph import Node
from attnscope.tracing.products import Product, permuted_to

# Which operand of the first product a dimension of the scores comes from.
Side = Literal["left", "right", "both"]
Shape = tuple[int, ...]


class ShapeChange(NamedTuple):
    """A permutation or, without an `order`, a reshape."""

    before: Shape
    after: Shape
    order: Shape | None = None

    def apply(self, tensor: Tensor) -> Tensor:
        """To a tensor that broadcasts against the scores, perhaps with more at its end."""
        rank = len(self.before)
        if self.order is not None:
            return tensor.permute(*self.order, *range(rank, tensor.dim()))
        full: list[int] = []
        shape: list[int] = []
        for old, new in self.groups():
            is_broadcast = all(tensor.size(at) == 1 for at in old)
            full += [1 if is_broadcast else self.before[at] for at in old]
            shape += [1 if is_broadcast else self.after[at] for at in new]
        rest = tensor.shape[rank:]
        return tensor.expand(*full, *rest).reshape(*shape, *rest)

    def groups(self) -> list[tuple[range, range]]:
        """The runs of dimensions that hold the same elements before and after."""
        groups = []
        old, new = len(self.before), len(self.after)
        while old > 0 or new > 0:
            first_old, first_new = max(old - 1, 0), max(new - 1, 0)
            while (a := math.prod(self.before[first_old:old])) != (
                b := math.prod(self.after[first_new:new])
            ):
                first_old, first_new = first_old - (a < b), first_new - (a > b)
            groups.append((range(first_old, old), range(first_new, new)))
            old, new = first_old, first_new
        return groups[::-1]

    def sides(self, sides: Sequence[Side]) -> list[Side]:
        if self.order is not None:
            return [sides[at] for at in self.order]
        moved: list[Side] = []
        for old, new in self.groups():
            present = {sides[at] for at in old if self.before[at] > 1 or len(old) == 1}
            if len(present) > 1:
                present.discard("both")
            moved += [present.pop() if len(present) == 1 else "both"] * len(new)
        return moved


class MaskTerm(NamedTuple):
    """A mask or a bias. Unless it is added, the tensor is true where it hides."""

    how: Literal["add", "fill", "zero", "discarded"]
    tensor: Tensor
    # An added tensor's factor, or the fill.
    value: float
    line: Line | None
    given: Tensor


@dataclass(eq=False)
class FirstProduct:
    """The product that may turn out to be q times k."""

    product: Product
    node: Node | None
    first_sequence_number: int
    line: Line | None
    dtype: str
    # What baddbmm applies before it rounds.
    scale: float = 1.0
    # The sides along which the script has divided by a sum of the weights.
    summed: set[Side] = field(default_factory=set)
    # The latest masking, with the moves before it, until its result is used.
    unused: tuple[MaskTerm, tuple[ShapeChange, ...]] | None = None


class Scores(NamedTuple):
    start: FirstProduct
    shape: Shape
    stage: Literal["scores", "log-weights", "exponentials", "weights"] = "scores"
    moves: tuple[ShapeChange, ...] = ()
    scale: float = 1.0
    soft_cap: float | None = None
    terms: tuple[MaskTerm, ...] = ()
    # The first operation that the replay cannot model.
    altered_by: str | None = None
    # An operation changed the shape, so the axes can no longer be matched.
    has_lost_axes: bool = False
    # They broadcast against the scores. While they are joined, the keys begin at `first_key`.
    sinks: Tensor | None = None
    first_key: int | None = None
    shift: Literal["row", "global"] | None = None
    uses_plain_exp: bool = False
    # Where part of the softmax was computed outside autograd.
    detached_at: Line | None = None
    normalised: Side | Literal["misaligned"] | None = None
    # The largest argument of a bare exp.
    exponent: float | None = None
    line: Line | None = None
    dtype: str = ""
    dropout: float = 0.0
    evaluating: str | None = None
    dropout_line: Line | None = None
    # Operations since the product. A long chain is not attention, and is dropped.
    length: int = 0

    @property
    def sides(self) -> list[Side]:
        product = self.start.product
        sides: list[Side] = [
            "right"
            if c not in product.left_letters
            else "both"
            if c in product.right_letters
            else "left"
            for c in product.letters
        ]
        for move in self.moves:
            sides = move.sides(sides)
        return sides

    def note_use(self) -> None:
        if self.start.unused and self.terms and self.terms[-1] is self.start.unused[0]:
            self.start.unused = None

    def moved(self, move: ShapeChange) -> Scores:
        terms = tuple(term._replace(tensor=move.apply(term.tensor)) for term in self.terms)
        moves = (*self.moves, move)
        # Consecutive reshapes are merged, so that flattening and restoring rows copies nothing.
        if move.order is None and self.moves and self.moves[-1].order is None:
            merged = ShapeChange(self.moves[-1].before, move.after)
            moves = (*self.moves[:-1], merged)
        sinks = None if self.sinks is None else move.apply(self.sinks)
        return self._replace(shape=move.after, moves=moves, terms=terms, sinks=sinks)


def aligned_with_scores(
    operand: Tensor, letters: str, wanted: str, moves: Sequence[ShapeChange]
) -> Tensor:
    """An operand of the first product, with a dimension for each of the scores', then its own."""
    view = permuted_to(operand, letters, wanted)
    for move in moves:
        view = move.apply(view)
    return view


class Reduced(NamedTuple):
    """A maximum or a sum along the scores."""

    start: FirstProduct
    kind: Literal["max", "sum", "inverse-sum", "logsumexp"]
    side: Side | None
    detached_at: Line | None = None


class Unnormalised(NamedTuple):
    """Exponentials times v, still to be divided by their sum."""

    scores: Scores
    # Its left operand is the exponentials.
    product: Product
    node: Node | None
    first_sequence_number: int


class Weighted(NamedTuple):
    """Weights times v, element by element, still to be summed over the keys."""

    scores: Scores
    weights: Tensor
    values: Tensor
    # The dimension that only v has.
    value_dim: int
    node: Node | None
    first_sequence_number: int
