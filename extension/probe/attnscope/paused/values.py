"""A summary of a tensor's values, and one matrix of them, read a part at a time."""

from __future__ import annotations

import base64
import ctypes
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from attnscope.base.fields import Json, present

LARGEST_SUMMARISED = 2**28
_READ_AT_ONCE = 2**22
_VALUES_SHOWN = 2**20
_SIDE = 1024

Index = list[int]


def _as_float64(part: Tensor) -> Tensor:
    """On the CPU, since some devices have no float64. It may share the program's memory."""
    part = part.dequantize() if part.is_quantized else part
    part = part.resolve_conj().resolve_neg().cpu()
    if part.is_complex():
        return part.to(torch.complex128).abs()
    return (part.float() if part.element_size() == 1 else part).double()


def _parts(tensor: Tensor, start: Index) -> Iterator[tuple[Index, Tensor]]:
    """In row-major order, each with the index of its first element."""
    if tensor.numel() <= _READ_AT_ONCE:
        if tensor.numel() > 0:
            yield start, _as_float64(tensor)
        return
    axis = next(axis for axis, size in enumerate(tensor.shape) if size > 1)
    half = tensor.size(axis) // 2
    yield from _parts(tensor.narrow(axis, 0, half), start)
    later = [at + half * (each == axis) for each, at in enumerate(start)]
    yield from _parts(tensor.narrow(axis, half, tensor.size(axis) - half), later)


def _index_of_largest(part: Tensor, start: Index) -> Index:
    flat, index = int(part.reshape(-1).argmax()), []
    for size, first in zip(reversed(part.shape), reversed(start)):
        flat, at = divmod(flat, size)
        index.append(first + at)
    return index[::-1]


def summarise(items: list[tuple[Index, Tensor]]) -> Json:
    """Each item comes with the indices that go before its own."""
    nan = inf = 0
    lowest, highest, peak = math.inf, -math.inf, -1.0
    first: dict[str, Index] = {}
    for before, item in items:
        for start, part in _parts(item, [0] * item.dim()):
            is_nan, is_inf = part.isnan(), part.isinf()
            nan, inf = nan + int(is_nan.sum()), inf + int(is_inf.sum())
            for name, found in (("firstNan", is_nan), ("firstInf", is_inf)):
                if name not in first and found.any():
                    first[name] = before + _index_of_largest(found.byte(), start)
            skipped = is_nan | is_inf
            lowest = min(lowest, float(part.masked_fill(skipped, math.inf).min()))
            highest = max(highest, float(part.masked_fill(skipped, -math.inf).max()))
            sizes = part.abs().masked_fill_(skipped, -1)
            if float(sizes.max()) > peak:
                peak, first["peak"] = float(sizes.max()), before + _index_of_largest(sizes, start)
    return present(
        {"nan": nan, "inf": inf, "range": [lowest, highest] if peak >= 0 else None, **first}
    )


def matrix_around(tensor: Tensor, wanted: Index) -> Json:
    """The last two axes at an index, or the block of them that has it. The index is clamped."""
    padded = [*wanted, *[0] * tensor.dim()]
    index = [max(0, min(at, size - 1)) for at, size in zip(padded, tensor.shape)]
    matrix = (
        torch.atleast_2d(tensor[tuple(index[:-2])]) if tensor.numel() else tensor.new_empty(0, 0)
    )
    row, column = [0, 0, *index][-2:]
    width = max(1, min(matrix.size(1), max(_SIDE, _VALUES_SHOWN // max(1, len(matrix)))))
    height = _VALUES_SHOWN // width
    top, left = row - row % height, column - column % width
    block = _as_float64(matrix[top : top + height, left : left + width]).contiguous()
    data = ctypes.string_at(block.data_ptr(), block.numel() * 8) if block.numel() else b""
    return {
        "index": index,
        "shape": list(tensor.shape),
        "top": top,
        "left": left,
        "rows": block.size(0),
        "columns": block.size(1),
        "values": base64.b64encode(data).decode(),
    }
