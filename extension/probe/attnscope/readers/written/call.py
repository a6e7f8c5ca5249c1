"""Turns weights that are about to be multiplied by v into an `AttentionCall`."""

from __future__ import annotations

import math
import string
from functools import partial

import torch
from torch import Tensor

from attnscope.attention_call import AttentionCall, Recovered, Source, Traits
from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.readers.written.state import (
    MaskTerm,
    Scores,
    ShapeChange,
    Side,
    Weighted,
    aligned_with_scores,
)
from attnscope.tensors.access import Arrange, dtype_name, without_broadcast
from attnscope.tensors.graph import CallGraph, Edge
from attnscope.tensors.scores import HIDING_BIAS
from attnscope.tracing.axes import is_features, size_of
from attnscope.tracing.lineage import Lineages
from attnscope.tracing.products import Product, permuted_to
from attnscope.tracing.provenance import input_of

NAME = "hand-written attention"
_TRAITS = Traits("written", "hand-written", is_plain_autograd=True, needs_operations=True)
TERMS_KEPT = 4
# Stands for a query or value dimension that the script left out.
_ABSENT = "_"


def read_written(
    lineages: Lineages, scores: Scores, second_product: Product
) -> AttentionCall | None:
    """`second_product` has the weights on its left. None if this is not attention."""
    first, sides, letters = scores.start.product, scores.sides, second_product.left_letters
    own = [c for c in second_product.right_letters if c not in letters]
    if (
        len(second_product.summed) != 1
        or len(own) > 1
        or not set(second_product.summed) <= set(letters)
    ):
        return None
    key = letters.index(second_product.summed)
    if (
        sides[key] == "both"
        or second_product.summed not in second_product.right_letters
        or scores.shape[key] < 2
    ):
        return None
    queries = [at for at, side in enumerate(sides) if side not in ("both", sides[key])]
    query = queries[-1] if queries else None
    sizes = dict(zip(second_product.right_letters, second_product.right.shape))
    if query is not None and sizes.get(letters[query], 1) > 1:
        return None
    if sides[key] == "left":
        first = first.swapped()
    # Scores against a weight matrix choose a class or an expert, and are not attention.
    if lineages.of(first.right).kind == "weight" and lineages.of(first.left).kind != "weight":
        return None

    leading = "".join(c for at, c in enumerate(letters) if at not in (query, key))
    row, column = _ABSENT if query is None else letters[query], letters[key]
    value, v_letters = own[0] if own else "~", second_product.right_letters

    def operand(spelling: str, along: str) -> Arrange:
        across, product = (column if along == row else row), first.letters + first.summed
        moves, wanted = scores.moves, leading + across + along + "~"
        return lambda t: permuted_to(
            aligned_with_scores(t, spelling, product, moves), letters + "~", wanted
        ).squeeze(-3)

    views: dict[str, Arrange] = {
        "q": operand(first.left_letters, row),
        "k": operand(first.right_letters, column),
        "v": lambda t: permuted_to(t, v_letters, leading + row + column + value).squeeze(-3),
        "out": partial(permuted_to, letters=second_product.letters, wanted=leading + row + value),
        "scores": partial(permuted_to, letters=letters, wanted=leading + row + column),
    }
    if split := _heads_in_batch(lineages, first.left, views["q"]):
        views = {role: partial(_split, arrange, *split) for role, arrange in views.items()}

    terms = [
        t._replace(tensor=views["scores"](t.tensor)) for t in (*scores.terms, *_discarded(scores))
    ]
    q_exit, k_exit = _exits(scores, first)
    drops = scores.dropout > 0 or any(term.how == "zero" for term in terms)
    bias = _bias_of(terms, first.left.dtype)
    start, side = scores.start, sides[key]
    return AttentionCall(
        _TRAITS,
        NAME,
        [
            Source(first.left, {"q": views["q"]}, q_exit),
            Source(first.right, {"k": views["k"]}, k_exit),
            Source(second_product.right, {"v": views["v"]}),
            *([] if scores.sinks is None else [Source(scores.sinks, {"sinks": views["scores"]})]),
        ],
        scores.scale,
        dropout=scores.dropout,
        arrange_out=views["out"],
        mask=bias,
        autocast_dtype=None
        if dtype_name(first.left) == start.dtype
        else getattr(torch, start.dtype),
        facts=present(
            {
                "written": _recipe(scores, terms, over_keys=scores.normalised == side),
                "variant": scores.soft_cap and {"softCap": scores.soft_cap},
                "evaluating": scores.evaluating,
            }
        ),
        line=scores.line,
        recover=partial(
            _recover,
            [term._replace(given=term.tensor) for term in terms],
            views["scores"](second_product.left.detach()) if drops or scores.altered_by else None,
            drops,
            bias if scores.altered_by else None,
        ),
        late_facts=partial(_late_facts, start.summed, side),
        saved=[term.given for term in terms],
    )


def _discarded(scores: Scores) -> list[MaskTerm]:
    """A `masked_fill` that was meant to be `masked_fill_`."""
    term, moves = scores.start.unused or (None, None)
    if term is None or term.how != "fill" or moves != scores.moves:
        return []
    return [term._replace(how="discarded", value=0.0)]


def _late_facts(summed: set[Side], side: Side) -> Json:
    return {"sumsOverKeys": side in summed}


def _exits(scores: Scores, first: Product) -> tuple[Edge | None, Edge | None]:
    start = scores.start
    if start.node is None:
        return None, None
    graph = CallGraph(start.node, start.first_sequence_number)
    left, right = graph.take_exit(start.product.left), graph.take_exit(start.product.right)
    return (left, right) if first is start.product else (right, left)


def _heads_in_batch(lineages: Lineages, q: Tensor, arrange: Arrange) -> tuple[int, bool] | None:
    """For bmm, samples and heads share a dimension. Gives the heads, and whether they are outer."""
    view = arrange(q.detach())
    found = input_of(lineages, q, view) if view.dim() == 3 else None
    if found is None or len(found.leading) != 1 or size_of(found.leading[0]) != view.size(0):
        return None
    kinds = list(map(is_features, found.leading[0]))
    if not any(kinds) or kinds not in (sorted(kinds), sorted(kinds, reverse=True)):
        return None
    return size_of(list(filter(is_features, found.leading[0]))), kinds[0] and not kinds[-1]


def _split(arrange: Arrange, heads: int, heads_are_outer: bool, tensor: Tensor) -> Tensor:
    view = arrange(tensor)
    if view.size(0) == 1:
        return view[None]
    if heads_are_outer:
        return torch.unflatten(view, 0, (heads, -1)).transpose(0, 1)
    return torch.unflatten(view, 0, (-1, heads))


def _bias_of(terms: list[MaskTerm], dtype: torch.dtype) -> Tensor | None:
    """Combines the masks into one additive bias."""
    bias = None
    wide = torch.promote_types(dtype, torch.float32)
    for term in (term for term in terms if term.how in ("add", "fill")):
        tensor = without_broadcast(term.tensor)
        before = tensor.new_zeros((), dtype=wide) if bias is None else bias
        if term.how == "add":
            bias = before + tensor.to(wide) * term.value
        else:
            bias = torch.where(tensor, term.value, before)
    return bias


def _recipe(scores: Scores, terms: list[MaskTerm], *, over_keys: bool) -> Json:
    start = scores.start
    others = {"left": "queries", "right": "queries", "misaligned": "misaligned"}
    other = others.get(scores.normalised or "", "other")
    return present(
        {
            "product": present(
                {"dtype": start.dtype, "scale": start.scale, "location": describe_line(start.line)}
            ),
            "dtype": scores.dtype,
            "isBare": scores.uses_plain_exp,
            "exponent": scores.exponent,
            "shift": scores.shift,
            "over": "keys" if over_keys else other,
            "alteredBy": scores.altered_by,
            "detachedAt": describe_line(scores.detached_at),
            "dropoutAt": describe_line(scores.dropout_line),
            "terms": [
                present(
                    {
                        "how": term.how,
                        "value": term.value if math.isfinite(term.value) else str(term.value),
                        "isLearned": term.given.requires_grad,
                        "location": describe_line(term.line),
                    }
                )
                for term in terms[:TERMS_KEPT]
            ],
        }
    )


def _recover(
    terms: list[MaskTerm], weights: Tensor | None, drops: bool, bias: Tensor | None, _: str | None
) -> Recovered:
    """`bias` is given if the replay cannot model the masking, whose leaks are then measured."""
    tensors = {
        f"term{at}": without_broadcast(t if t.dtype == torch.bool else t.float())
        for at, t in enumerate(term.tensor for term in terms[:TERMS_KEPT])
    }
    if weights is not None and drops:
        # Where a weight was 0 anyway, it does not matter whether it was dropped.
        tensors["keep"] = weights != 0
    if weights is not None and bias is not None:
        marked = bias <= HIDING_BIAS
        for term in terms:
            marked = marked | term.tensor if term.how == "fill" else marked
        marked = marked & ~marked.all(-1, keepdim=True)
        leaks = weights.float().masked_fill(~marked, 0).sum(-1, keepdim=True)
        tensors["leaks"] = leaks.nan_to_num(0, 0, 0)
    return Recovered(tensors)


def as_product(pending: Weighted, key_dim: int) -> tuple[Scores, Product]:
    """`(weights * v).sum(key_dim)`, as an einsum."""
    scores, weights, values, value_dim = pending[:4]
    letters = string.ascii_letters[: weights.dim()]
    squeezed = weights.squeeze(value_dim)
    return scores.moved(ShapeChange(scores.shape, tuple(squeezed.shape))), Product(
        squeezed,
        values,
        letters.replace(letters[value_dim], ""),
        letters[-values.dim() :],
        letters.replace(letters[key_dim], ""),
    )


def is_unpaired(second_product: Product) -> bool:
    """An einsum that gives the keys one letter in the weights and another in v."""
    only = [
        [
            tensor.size(spelling.index(c))
            for c in second_product.summed
            if c in spelling and c not in other
        ]
        for tensor, spelling, other in (
            (second_product.left, second_product.left_letters, second_product.right_letters),
            (second_product.right, second_product.right_letters, second_product.left_letters),
        )
    ]
    return (
        len(second_product.summed) == 2
        and len(only[0]) == 1
        and only[0] == only[1]
        and only[0][0] > 1
    )
