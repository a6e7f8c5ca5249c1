"""Puts NaN in the memory that a kernel must not read, so that reading it shows in the results.

Saved tests carry a copy of this module, so it needs only torch.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

_LEAST_MARGIN = 4096
_ALLOCATORS = [
    *((torch, name) for name in ("empty", "empty_like", "empty_strided")),
    *((Tensor, name) for name in ("new_empty", "new_empty_strided")),
]


class Buffer(NamedTuple):
    """The storage behind one input."""

    view: Tensor
    cells: Tensor
    is_own: Tensor
    before: Tensor

    def changed_cells(self) -> Tensor:
        size = self.cells.element_size()
        differs = self.cells.view(torch.uint8) != self.before.view(torch.uint8)
        return differs.view(-1, size).any(-1)

    def is_unchanged(self) -> bool:
        return torch.equal(self.cells.view(torch.uint8), self.before.view(torch.uint8))


class Memory:
    def __init__(self, device: str, around: float = math.nan, empty: float = math.nan) -> None:
        self.buffers: list[Buffer] = []
        # With the file and line that asked for each.
        self.allocations: list[tuple[Tensor, tuple[str, int]]] = []
        self._device, self._around, self._empty = device, around, empty

    def place(self, values: Tensor, strides: tuple[int, ...] = (), offset: int = 0) -> Tensor:
        """A copy of `values` with these strides, in a larger buffer. A stride of 0 repeats."""
        strides = strides or values.contiguous().stride()
        distinct = [size if stride else 1 for size, stride in zip(values.shape, strides)]
        extent = offset + 1 + sum((size - 1) * stride for size, stride in zip(distinct, strides))
        size = extent + max(_LEAST_MARGIN, values.numel())
        cells = torch.full((size,), self._around, device=self._device).to(values.dtype)
        cells.as_strided(distinct, strides, offset).copy_(values[tuple(map(slice, distinct))])
        is_own = torch.zeros(size, dtype=torch.bool, device=self._device)
        is_own.as_strided(distinct, strides, offset).fill_(True)
        view = cells.as_strided(values.shape, strides, offset).detach()
        self.buffers.append(Buffer(view, cells, is_own, cells.clone()))
        return view

    @contextmanager
    def filling_empty_tensors(self) -> Iterator[None]:
        originals = [(owner, name, getattr(owner, name)) for owner, name in _ALLOCATORS]
        for owner, name, allocate in originals:
            setattr(owner, name, self._filling(allocate))
        try:
            yield
        finally:
            for owner, name, allocate in originals:
                setattr(owner, name, allocate)

    def _filling(self, allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(allocate)
        def allocate_and_fill(*args: Any, **kwargs: Any) -> Tensor:
            tensor = allocate(*args, **kwargs)
            if torch.compiler.is_compiling() or type(tensor) is not Tensor:
                return tensor
            if tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta:
                size = tensor.untyped_storage().nbytes() // tensor.element_size()
                tensor.detach().as_strided((size,), (1,), 0).fill_(self._empty)
                caller = sys._getframe(1)
                self.allocations.append((tensor, (caller.f_code.co_filename, caller.f_lineno)))
            return tensor

        return allocate_and_fill
