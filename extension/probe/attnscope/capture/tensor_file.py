"""Writes tensors' storage bytes as a safetensors file, with zeros in the gaps between them."""

from __future__ import annotations

import ctypes
import json
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.access import SAFETENSORS_DTYPES, extent_of, without_broadcast


class Entry(NamedTuple):
    dtype: str
    shape: list[int]
    element_size: int
    # Contiguous and on the CPU. Only one entry's are held at a time.
    elements: Callable[[], Tensor]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.element_size


def write_safetensors(path: Path, entries: dict[str, Entry]) -> None:
    # Widest first keeps every entry aligned to its element size.
    ordered = sorted(entries.items(), key=lambda item: -item[1].element_size)
    header: Json = {}
    offset = 0
    for key, entry in ordered:
        offsets = [offset, offset + entry.byte_count]
        header[key] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": offsets}
        offset += entry.byte_count
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for _, entry in ordered:
            elements = entry.elements()
            file.write((ctypes.c_char * entry.byte_count).from_address(elements.data_ptr()))


@dataclass
class _Span:
    """The elements of one storage that some tensors reach."""

    views: list[Tensor]
    start: int
    end: int

    @property
    def tensor(self) -> Tensor:
        return self.views[0]

    @property
    def byte_count(self) -> int:
        return (self.end - self.start) * self.tensor.element_size()

    def elements(self) -> Tensor:
        """Elements between the views are zeroed, since they may hold the model's raw input."""
        count = self.end - self.start
        flat = self.tensor.as_strided([count], [1], self.start).cpu()
        views = [without_broadcast(view) for view in self.views]
        if any(view.numel() == count for view in views):
            return flat
        blanked = torch.zeros_like(flat)
        for view in views:
            offset = int(view.storage_offset()) - self.start
            source = flat.as_strided(view.shape, view.stride(), flat.storage_offset() + offset)
            blanked.as_strided(view.shape, view.stride(), offset).copy_(source)
        return blanked


class TensorFile:
    """Tensors that share a storage, such as a packed q, k and v, are written once."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._spans: dict[str, _Span] = {}
        self._keys: dict[str, str] = {}
        first_role: dict[tuple[int, torch.dtype], str] = {}
        for role, tensor in tensors.items():
            key = first_role.setdefault((tensor.untyped_storage().data_ptr(), tensor.dtype), role)
            start = int(tensor.storage_offset())
            end = start + extent_of(tensor.shape, tensor.stride())
            span = self._spans.setdefault(key, _Span([], start, end))
            span.views.append(tensor)
            span.start, span.end = min(span.start, start), max(span.end, end)
            self._keys[role] = key

    @property
    def byte_count(self) -> int:
        return sum(span.byte_count for span in self._spans.values())

    def write(self, path: Path) -> Json:
        """Returns, by role, the entry that holds its storage and the element that it starts at."""
        entries = {
            key: Entry(
                SAFETENSORS_DTYPES[span.tensor.dtype],
                [span.end - span.start],
                span.tensor.element_size(),
                span.elements,
            )
            for key, span in self._spans.items()
        }
        write_safetensors(path, entries)
        return {
            role: {"key": key, "start": self._spans[key].start} for role, key in self._keys.items()
        }
