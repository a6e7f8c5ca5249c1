"""Classifies layouts, so that a call is kept if its layout is of a new kind."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from torch import Tensor

from attnscope.tensors.access import extent_of

_MAX_BLOCKS = 65535


def pattern_of(shape: Sequence[int], strides: Sequence[int]) -> Hashable:
    """The axes' order in memory, and whether they fill it. It is the same at any size."""
    axes = sorted(
        (step, size, at) for at, (size, step) in enumerate(zip(shape, strides)) if size > 1
    )
    is_dense = extent_of(shape, strides) == math.prod(shape)
    return tuple((at, step == 0) for step, _, at in axes), is_dense


def limits_passed(tensors: Iterable[Tensor]) -> frozenset[str]:
    """The sizes of arranged inputs at which a kernel's grid or a 32-bit index may overflow."""
    passed: set[str] = set()
    for tensor in tensors:
        leading = tensor.shape[:-2]
        limits = {
            "axis": max(leading, default=0) > _MAX_BLOCKS,
            "heads": math.prod(leading) > _MAX_BLOCKS,
            "index": extent_of(tensor.shape, tensor.stride()) > 2**31,
        }
        passed.update(name for name, is_passed in limits.items() if is_passed)
    return frozenset(passed)
