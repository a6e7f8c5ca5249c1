"""How a result's lineage follows from its operands'."""

from __future__ import annotations

import math
from typing import Literal

from torch import Tensor

from attnscope.tensors.access import storage_id
from attnscope.tracing import axis_hints
from attnscope.tracing.axes import (
    Axis,
    Dim,
    Dims,
    fresh_dims,
    is_features,
    reshaped,
    resized,
    size_of,
    source_dims,
    whole,
)
from attnscope.tracing.lineage import VIEWS_KEPT, Kind, Lineage, Lineages, View
from attnscope.tracing.operation import PRODUCTS, RESHAPES, Operation
from attnscope.tracing.products import Product

_FIXED_FACTORIES = {"arange", "linspace", "logspace", "zeros", "ones", "eye", "empty"}
_REDUCTIONS = {"mean", "sum", "amax", "max", "amin", "min", "logsumexp"}
_RESIZES = {"cat", "concat", "concatenate", "pad", "repeat", "tile", "repeat_interleave"}
_LINEAR = {"add", "sub", "neg", "stack", "to", "type_as", "float", "contiguous", "clone", *_RESIZES}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
# These can keep the shape while they change what the axes mean.
_REARRANGES = {"gather", "take", "rot90", "as_strided", "tensordot", "cdist", "addmm", *PRODUCTS}


def inherit(lineages: Lineages, op: Operation, result: Tensor) -> Lineage | None:
    if not op.tensors or op.is_factory:
        is_fixed = op.name.removeprefix("new_").removesuffix("_like") in _FIXED_FACTORIES
        return Lineage(fresh_dims(result.shape, "data"), "fixed") if is_fixed else None
    source = op.tensors[0]
    if op.name in RESHAPES:
        return _reshape(lineages.of(source), op, source, result)
    if (
        result is not source
        and storage_id(result) == storage_id(source)
        and op.name not in _REARRANGES
    ):
        return _view(lineages.of(source), op, source, result)
    operands = [lineages.of(tensor) for tensor in op.tensors[:8]]
    if product := Product.parse(op):
        return _product(lineages, product, op, result)
    if layer := _layer(operands, op, result):
        return layer
    if op.name in _REDUCTIONS and len(operands) == 1:
        return _reduction(operands[0], op, source, result)
    axis_hints.note_loss(op, operands[0])
    lineage = _elementwise(operands, op, result) or _started(operands, op, result)
    return lineage and lineage._replace(factor=_factor_of(operands, op))


def _factor_of(operands: list[Lineage], op: Operation) -> float:
    """A scale that is applied to q or k outlasts a cast, a rotation and a cache."""
    number = next((each for each in op.args[:2] if type(each) in (int, float)), None)
    if number and op.name in ("mul", "div"):
        return operands[0].factor * float(number if op.name == "mul" else 1 / number)
    factors = {each.factor for each in operands if each.kind in ("data", "buffer")}
    if op.name == "mul":
        return math.prod(factors)
    return factors.pop() if len(factors) == 1 and op.name in _LINEAR else 1


def _kind_of(operands: list[Lineage]) -> Kind:
    kinds = {operand.kind for operand in operands}
    if kinds & {"data", "buffer"}:
        return "data"
    return "weight" if "weight" in kinds else "fixed"


def _fits(lineage: Lineage, tensor: Tensor) -> bool:
    return tuple(map(size_of, lineage.dims)) == tensor.shape


def _with_view(old: Lineage, op: Operation, result: Tensor, dims: Dims) -> Lineage:
    if dims == old.dims:
        return old
    view = View(op.name, op.line, tuple(result.shape), dims)
    if old.output_of is not None and len(old.output_of.views) < VIEWS_KEPT:
        old.output_of.views.append(view)
    return old._replace(dims=dims, views=(*old.views[1 - VIEWS_KEPT :], view))


def _reshape(old: Lineage, op: Operation, source: Tensor, result: Tensor) -> Lineage | None:
    if not _fits(old, source) or result.dtype != source.dtype:
        return None
    return _with_view(old, op, result, reshaped(old.dims, result.shape))


def _view(old: Lineage, op: Operation, source: Tensor, result: Tensor) -> Lineage:
    if result.dtype != source.dtype:  # as for complex rotary embeddings, whose strides differ
        last = old.dims[-1:] * (result.dim() - source.dim())
        return old._replace(dims=tuple(map(resized, (*old.dims, *last), result.shape)))
    along = source_dims(source, result)
    dims = tuple(
        resized(() if at is None else old.dims[at], n) for at, n in zip(along, result.shape)
    )
    if op.name in ("getitem", "select"):
        old = axis_hints.note_indexing(old, op, source, result, along)
    if old.kind == "buffer" and result.numel() < source.numel() and result.dim() == source.dim():
        old = old._replace(kind="data")  # the filled part, presumably
    return _with_view(old, op, result, dims)


def _projected(
    old: Lineage, op: Operation, dims: Dims, raw: tuple[Tensor, Dims] | None = None
) -> Lineage:
    axis_hints.note_layer(old, dims, op)
    return Lineage(dims, "data" if old.kind in ("data", "buffer") else "fixed", raw=old.raw or raw)


def _features(size: int, rank: int, kind: Literal["features", "channels"] = "features") -> Dim:
    return whole(Axis(kind, size, rank=rank))


def _layer(operands: list[Lineage], op: Operation, result: Tensor) -> Lineage | None:
    at = int(op.name == "addmm")
    old, source = operands[at], op.tensors[at]
    if op.name == "embedding" or (op.name == "getitem" and _is_lookup(operands, op)):
        if op.name == "getitem":
            old, source = operands[1], op.tensors[1]
        dims = (*old.dims, _features(result.size(-1), result.dim()))
        raw = (source, old.dims) if old.kind == "data" else None
        return _projected(old._replace(raw=None), op, dims, raw)
    if source.dim() != result.dim() or source.dim() == 0:
        return None
    if op.name in ("linear", "addmm") or (
        op.name in _RECURRENT and source.dim() == 3 and source.shape[:2] == result.shape[:2]
    ):
        axis_hints.note_recurrence(old, op, op.name in _RECURRENT)
        dims = (
            *map(resized, old.dims[:-1], result.shape),
            _features(result.size(-1), result.dim()),
        )
        is_raw = old.kind == "data" and not any(map(is_features, old.dims[-1]))
        return _projected(old, op, dims, (source.detach(), old.dims[:-1]) if is_raw else None)
    if op.name.startswith("conv") and len(op.tensors) > 1 and source.dim() == op.tensors[1].dim():
        axis_hints.note_convolution(old, op)
        spatial = map(resized, old.dims[2:], result.shape[2:])
        is_single = math.prod(result.shape[2:]) == 1
        channels = _features(result.size(1), result.dim(), "features" if is_single else "channels")
        return _projected(old, op, (old.dims[0], channels, *spatial))
    return None


def _is_lookup(operands: list[Lineage], op: Operation) -> bool:
    is_by_ids = isinstance(op.args[1], Tensor) and op.args[1].element_size() > 1
    return is_by_ids and operands[0].kind == "weight" and op.tensors[0].dim() == 2


def _product(lineages: Lineages, product: Product, op: Operation, result: Tensor) -> Lineage:
    left, right = lineages.of(product.left), lineages.of(product.right)
    if left.kind == "weight" and right.kind != "weight":
        product, left, right = product.swapped(), right, left
    is_layer = right.kind == "weight"
    features = Axis("features", result.numel(), rank=result.dim())
    known = {
        **dict(zip(product.right_letters, right.dims)),
        **dict(zip(product.left_letters, left.dims)),
    }
    dims = tuple(
        resized(whole(features) if is_layer and c not in product.left_letters else known[c], size)
        for c, size in zip(product.letters, result.shape)
    )
    return _projected(left, op, dims) if is_layer else Lineage(dims, _kind_of([left, right]))


def _reduction(old: Lineage, op: Operation, source: Tensor, result: Tensor) -> Lineage | None:
    asked = op.argument(1, "dim", "axis")
    listed = asked if isinstance(asked, (list, tuple)) else [asked]
    if source.dim() == 0 or not listed or not all(isinstance(each, int) for each in listed):
        return Lineage(fresh_dims(result.shape, "unknown"), old.kind)
    gone = {each % source.dim() for each in listed}
    keeps = result.dim() == source.dim()
    dims = tuple(
        () if at in gone else dim for at, dim in enumerate(old.dims) if keeps or at not in gone
    )
    pooled = axis_hints.pooled([old.dims[at] for at in gone], op)
    return Lineage(dims, old.kind, raw=old.raw, pooled=pooled)


def _elementwise(operands: list[Lineage], op: Operation, result: Tensor) -> Lineage | None:
    if op.name in _REARRANGES or (op.name == "getitem" and not axis_hints.picks_rows(op)):
        return None
    may_resize = op.name in _RESIZES or "pool" in op.name or op.name in ("getitem", "interpolate")
    ranked = [
        (tensor.shape != result.shape, operand.kind != "data", -tensor.numel(), at)
        for at, (tensor, operand) in enumerate(zip(op.tensors, operands))
        if tensor.dim() == result.dim() and (at == 0 or op.name != "getitem")
    ]
    if not ranked:
        return None
    at = min(ranked)[-1]
    main, shape = operands[at], op.tensors[at].shape
    if not may_resize and any(old not in (1, new) for old, new in zip(shape, result.shape)):
        return None
    dims = tuple(map(resized, main.dims, result.shape))
    axis_hints.note_elementwise(main, dims, operands, op)
    kind = _kind_of(operands[:1] if op.name in ("to", "type_as") else operands)
    if op.name == "remainder" or op.name == "mod":
        kind = "data"  # labels are often made this way
    if (
        kind == "data"
        and main.kind == "buffer"
        or (op.may_write and operands[0].kind == "fixed" and kind == "data")
    ):
        kind = "data" if op.name in _RESIZES else "buffer"
    line = None if result.requires_grad else op.line
    return main._replace(dims=dims, kind=kind, line=line)


def _started(operands: list[Lineage], op: Operation, result: Tensor) -> Lineage:
    """Starts a new lineage. Only `stack` keeps what is known of its operands' axes."""
    kind = _kind_of(operands)
    if op.name != "stack":
        is_from_input = not any(
            is_features(p) for each in operands for dim in each.dims for p in dim
        )
        return Lineage(fresh_dims(result.shape, "data" if is_from_input else "unknown"), kind)
    at = op.argument(1, "dim", default=0) % result.dim()
    dims = operands[0].dims
    return Lineage((*dims[:at], axis_hints.stacked(result, at), *dims[at:]), kind)
