"""What an operation is, as far as a comparison of two models needs to know."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from attnscope.tracing.dataflow.node import Node
from attnscope.tracing.operation import Operation
from attnscope.tracing.products import Product

_LAYERS = {"linear", "addmm", "tensordot", "conv1d", "conv2d", "conv3d"}
_FROM_NUMBERS = {
    *("arange", "linspace", "logspace", "eye", "ones", "zeros", "full", "empty", "scalar_tensor"),
    *("ones_like", "zeros_like", "full_like", "empty_like"),
    *("new_ones", "new_zeros", "new_full", "new_empty"),
}
# Numbers that other operations are given could be token ids.
_WITH_NUMBERS = {
    *("arange", "pow", "rpow", "mul", "imul", "div", "idiv", "rdiv", "add", "iadd", "sub", "rsub"),
    *("tril", "triu", "lt", "le", "gt", "ge", "baddbmm"),
}
# A longer list is taken for data, and a shorter one for constants such as ALiBi's slopes.
_LONGEST_CONSTANT = 128
COMPARISONS = {"allclose", "isclose", "equal"}


def is_product(op: Operation) -> bool:
    """An outer product, as of positions and frequencies, is not one."""
    if op.name in _LAYERS:
        return True
    product = Product.parse(op)
    sizes = dict(zip(product.left_letters, product.left.shape)) if product else {}
    return product is not None and any(sizes.get(letter, 1) > 1 for letter in product.summed)


def is_from_numbers(op: Operation, result: Tensor) -> bool:
    if op.name in ("tensor", "as_tensor") and not op.tensors:
        return result.dim() <= 1 and result.numel() <= _LONGEST_CONSTANT
    return op.name in _FROM_NUMBERS


def is_loss(op: Operation, result: Tensor) -> bool:
    return result.dim() == 0 and (op.name.endswith("_loss") or "cross_entropy" in op.name)


def rows_looked_up(op: Operation, parents: list[Node]) -> Tensor | slice | None:
    """The rows that it takes from a table of weights."""
    if op.name == "embedding":
        return op.tensors[0]
    if op.name != "getitem" or parents[0].kind != "given" or not op.tensors[0].is_floating_point():
        return None
    table, index = op.tensors[0], op.args[1]
    axis = table.dim() - 2
    if axis < 0 or math.prod(table.shape[:axis]) > 1:
        return None
    index = (index if isinstance(index, tuple) else (index,))[axis : axis + 1]
    rows = index[0] if index else None
    is_ids = isinstance(rows, Tensor) and rows.dtype != torch.bool
    return rows if is_ids or (isinstance(rows, slice) and rows != slice(None)) else None


def first_position(rows: Tensor | slice) -> int | None:
    """Only for rows that count up by one, as positions do and token ids do not."""
    if isinstance(rows, slice):
        return int(rows.start or 0)
    counts_up = rows.dim() > 0 and rows.size(-1) > 2 and bool((rows.diff() == 1).all())
    return int(rows.flatten()[0]) if counts_up else None


def numbers_in(op: Operation) -> list[float]:
    given = [*op.args, *op.kwargs.values()]
    if op.name == "getitem":
        index = op.args[1] if isinstance(op.args[1], tuple) else op.args[1:]
        given = [each.start for each in index if isinstance(each, slice)]
    elif op.name not in _WITH_NUMBERS:
        return []
    return [each for each in given if type(each) in (int, float) and abs(each) < 1e300]
