"""Data about tensors, held in a table, since an attribute would be pickled with the tensor."""

from __future__ import annotations

import weakref
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor

Note = TypeVar("Note")


class TensorTable(Generic[Note]):
    """Keyed by id, since it is read at every operation and a weak reference per lookup is slow."""

    _all: ClassVar[weakref.WeakSet[TensorTable[Any]]] = weakref.WeakSet()

    @classmethod
    def forget(cls, tensor: object) -> None:
        for table in cls._all:
            table.discard(tensor)

    def __init__(self) -> None:
        self._all.add(self)
        self._entries: dict[int, tuple[weakref.ref[Tensor], Note]] = {}

    def get(self, tensor: object) -> Note | None:
        entry = self._entries.get(id(tensor))
        return None if entry is None else entry[1]

    def set(self, tensor: Tensor, note: Note) -> None:
        key, entries = id(tensor), self._entries
        entries[key] = (weakref.ref(tensor, lambda _: entries.pop(key, None)), note)

    def discard(self, tensor: object) -> None:
        self._entries.pop(id(tensor), None)
