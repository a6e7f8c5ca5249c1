"""What is done to q, k or v between its projection and the call, as a list of steps.

A step is the arithmetic between two results through which all the values pass, such as a norm or
rotary positions. Its input is given in the call's layout, so that two models can be compared step
by step however each lays its heads out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.tensors.access import Arrange
from attnscope.tracing.dataflow.moves import ELSEWHERE
from attnscope.tracing.dataflow.node import Node

_MOST_STEPS = 8
_LONGEST_PATH = 128


class Step(NamedTuple):
    operations: list[Node]
    before: Tensor


class Preparation(NamedTuple):
    # The projection's result, with its bias and any adapter added.
    projected: Node
    # Every operation after that.
    path: list[Node]
    steps: list[Step]


class _Segment(NamedTuple):
    start: Node
    operations: list[Node]

    @property
    def is_move(self) -> bool:
        return all(each.facts.get("isMove") for each in self.operations)


def preparation_of(last: Node, tensor: Tensor, arrange: Arrange) -> Preparation | None:
    """None if it has no projection, or the steps' values are no longer held."""
    segments = _after_bias(_segments_of(_path_to(last)))
    if segments is None:
        return None
    projected = segments[0].start if segments else last
    path = [each for segment in segments for each in segment.operations]
    arithmetic = [at for at, segment in enumerate(segments) if not segment.is_move]
    if len(arithmetic) > _MOST_STEPS:
        return None
    steps = []
    for at in arithmetic:
        start, operations = segments[at]
        indices = _indices_after(operations[-1], segments[at + 1 :], tensor.device)
        if indices is None or start.value is None or not _keep_size(segments[at]):
            return None
        moved = start.value.to(tensor.device).flatten()[indices].float()
        before = torch.where(indices == ELSEWHERE, tensor.float(), moved)
        steps.append(Step(operations, arrange(before).contiguous()))
    return Preparation(projected, path, steps)


def _path_to(last: Node) -> list[Node]:
    """From the latest product that it depends on. An earlier one has filled a cache."""
    found, waiting = {last.id: last}, [last]
    while waiting:
        node = max(waiting, key=lambda each: each.id)
        waiting.remove(node)
        if node.is_product:
            path = {node.id: node}
            for each in sorted(found.values(), key=lambda each: each.id):
                if any(parent.id in path for parent in each.parents):
                    path[each.id] = each
            return list(path.values())
        fresh = {p.id: p for p in node.parents if p.kind == "activation" and p.id not in found}
        found.update(fresh)
        waiting += fresh.values() if len(found) <= _LONGEST_PATH else ()
    return []


def _segments_of(path: list[Node]) -> list[_Segment] | None:
    """Cuts the path at each real-valued result that no later operation reaches past."""
    if not path:
        return None
    on_path = {each.id for each in path}
    last_reader = {p.id: each.id for each in path for p in each.parents if p.id in on_path}
    segments, current = [], _Segment(path[0], [])
    reach = last_reader.get(path[0].id, 0)
    for node in path[1:]:
        current.operations.append(node)
        if reach <= node.id and "complex" not in node.dtype:
            segments.append(current)
            current = _Segment(node, [])
        reach = max(reach, last_reader.get(node.id, 0))
    return segments


def _after_bias(segments: list[_Segment] | None) -> list[_Segment] | None:
    first = 0
    for at, (start, operations) in enumerate(segments or []):
        if len(operations) > 1 or operations[0].shape[-1:] != start.shape[-1:]:
            break
        if operations[0].name in ("add", "iadd"):
            first = at + 1
    return segments and segments[first:]


def _keep_size(segment: _Segment) -> bool:
    return math.prod(segment.start.shape) == math.prod(segment.operations[-1].shape)


def _indices_after(result: Node, later: list[_Segment], device: torch.device) -> Tensor | None:
    """For each element of the call's tensor, the element of `result` that is moved there."""
    indices = torch.arange(math.prod(result.shape), device=device).reshape(result.shape)
    for segment in later:
        end = segment.operations[-1]
        if not segment.is_move:
            if not _keep_size(segment):
                return None
            indices = indices.reshape(end.shape)
            continue
        values = {segment.start.id: indices}
        for each in segment.operations:
            if each.move is None:
                return None
            values[each.id] = each.move(values)
        indices = values[end.id]
    return indices
