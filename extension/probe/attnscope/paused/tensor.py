"""One tensor, as extension/protocol/paused.ts describes it."""

from __future__ import annotations

from contextlib import suppress

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.paused.dense import Refused, is_nested, items_in, readable, require_tensor, shape_of
from attnscope.paused.values import LARGEST_SUMMARISED, Index, matrix_around, summarise
from attnscope.tensors.access import dtype_name, extent_of
from attnscope.tensors.nested import has_items, is_jagged_type, items_of

_ITEMS_SUMMARISED = 2**13


def describe_tensor(value: object, at: Index | None) -> Json:
    tensor = require_tensor(value)
    described = {
        "kind": type(tensor).__name__,
        "dtype": dtype_name(tensor),
        "device": str(tensor.device),
        "shape": shape_of(tensor),
        "requiresGrad": tensor.requires_grad,
        "gradFn": _grad_fn_of(tensor),
        "layouts": _layouts(tensor),
        "packing": items_of(tensor).describe() if has_items(tensor) else None,
    }
    try:
        return present({**described, **_values(tensor, at)})
    except Refused as error:
        return present({**described, "unread": str(error)})
    except (RuntimeError, TypeError) as error:  # such as a dtype that PyTorch cannot convert
        return present({**described, "unread": str(error).partition("\n")[0][:300]})


def _grad_fn_of(tensor: Tensor) -> str | None:
    with suppress(RuntimeError):  # for some views, once their base has been written to
        return None if tensor.grad_fn is None else type(tensor.grad_fn).__name__
    return None


def _layouts(tensor: Tensor) -> list[Json]:
    """The last is the tensor's own, after that of its base."""
    if is_jagged_type(type(tensor)):
        named = {"its values": torch_api.jagged_values(tensor)}
    elif tensor.is_nested:
        named = dict(zip(["its first item"], tensor.unbind()))
    elif (base := torch_api.base(tensor)) is not None and not is_nested(base):
        named = {"its base": base, "this view": tensor}
    else:
        named = {"as it is now": tensor}
    strided = {name: each for name, each in named.items() if each.layout is torch.strided}
    return [
        {"operation": name, "isView": at > 0, **_layout(each)}
        for at, (name, each) in enumerate(strided.items())
    ]


def _layout(tensor: Tensor) -> Json:
    shape, strides = list(map(int, tensor.shape)), list(map(int, tensor.stride()))
    offset = int(tensor.storage_offset())
    size = offset + extent_of(shape, strides)
    with suppress(RuntimeError):  # inside torch.func there is no storage
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return {
        "dtype": dtype_name(tensor),
        "shape": shape,
        "strides": strides,
        "storageOffset": offset,
        "storageSize": size,
    }


def _values(tensor: Tensor, at: Index | None) -> Json:
    has_items = is_nested(tensor)
    items = items_in(tensor) if has_items else [readable(tensor)]
    count = sum(each.numel() for each in items)
    if count == 0:
        raise Refused("it has no elements")
    summary = None
    if count <= LARGEST_SUMMARISED and len(items) <= _ITEMS_SUMMARISED:
        summary = summarise([([number] * has_items, each) for number, each in enumerate(items)])
    if at is None:
        notable = (
            summary[name]
            for name in ("firstNan", "firstInf", "peak")
            if summary and name in summary
        )
        at = next(notable, [0])
    if not has_items:
        return {"summary": summary, "matrix": matrix_around(items[0], at)}
    item = max(0, min(at[0], len(items) - 1))
    matrix = matrix_around(items[item], at[1:])
    leading = {"index": [item, *matrix["index"]], "shape": [len(items), *matrix["shape"]]}
    return {"summary": summary, "matrix": {**matrix, **leading}}
