"""Recent in-place writes, so that one which breaks a backward pass can be named."""

from __future__ import annotations

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.locations import Line, describe_line
from attnscope.tensors.access import storage_id, version_of
from attnscope.torch_api.error_messages import overwritten_tensor_in

WRITES_KEPT = 4096


class Write(NamedTuple):
    number: int
    # Autograd's count of nodes at the time.
    sequence_number: int
    operation: str
    line: Line | None
    # Whether the write is a step of the graph, and not an update of weights or other state.
    in_graph: bool
    storage: int = 0
    elements: int = 0
    # Before the write.
    version: int = -1

    def describe(self) -> Json:
        place = describe_line(self.line)
        return present({"operation": self.operation, "location": place, "inGraph": self.in_graph})


class Writes:
    def __init__(self) -> None:
        self._recent: deque[Write] = deque(maxlen=WRITES_KEPT)
        self.count = 0

    def note(
        self, operation: str, line: Line | None, target: Tensor, version: int, *, in_graph: bool
    ) -> None:
        if version_of(target) != version:
            elements = target.untyped_storage().nbytes() // target.element_size()
            self._add(operation, line, storage_id(target), elements, version, in_graph=in_graph)

    def note_optimizer(self, line: Line | None) -> None:
        self._add("optimizer.step", line)

    def _add(self, operation: str, line: Line | None, *target: int, in_graph: bool = False) -> None:
        now = torch_api.next_sequence_number()
        self._recent.append(Write(self.count, now, operation, line, in_graph, *target))
        self.count += 1

    def first_to(self, storages: Container[int], since: int) -> Write | None:
        found = None
        for write in reversed(self._recent):
            if write.number < since:
                break
            if write.storage in storages:
                found = write
        return found

    def behind(self, error: BaseException, sequence_number: int) -> Write | None:
        """The write that made the node with this sequence number raise."""
        saved = overwritten_tensor_in(error)
        if saved is None:
            return None
        elements, version = saved
        later = [write for write in self._recent if write.sequence_number > sequence_number]
        fitting = [w for w in later if w.version == version and w.elements >= elements]
        if fitting:
            return next((write for write in fitting if write.elements == elements), fitting[0])
        return next((write for write in later if write.version < 0), None)
