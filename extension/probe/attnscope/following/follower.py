"""Keeps the probe's notes on tensors up to date as operations run."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnscope.following.births import Births
from attnscope.following.inheritance import inherit
from attnscope.following.lineage import Lineages, is_weight
from attnscope.following.operation import Operation
from attnscope.following.trails import Trails
from attnscope.following.writes import Writes
from attnscope.nested import has_items
from attnscope.tensors import is_plain

_RESULTS_FOLLOWED = 8


def _results_of(op: Operation, returned: Any) -> list[Tensor]:
    if op.name == "setitem":
        returned = op.args[0]
    listed = returned[:_RESULTS_FOLLOWED] if isinstance(returned, (tuple, list)) else [returned]
    return [each for each in listed if (each.numel() > 0 if is_plain(each) else has_items(each))]


class Follower:
    def __init__(self) -> None:
        self.lineages = Lineages()
        self.births = Births()
        self.writes = Writes()
        self.trails = Trails()
        self.empties_in_backward = 0
        self.has_seen_float16 = False

    def note(self, op: Operation, returned: Any, *, is_deep: bool) -> None:
        is_dense = all(map(is_plain, op.tensors))
        for result in _results_of(op, returned):
            self.has_seen_float16 |= result.dtype == torch.float16
            if is_weight(result):
                continue
            if is_deep:
                self.trails.note(op, result)
            if not (is_dense and is_plain(result)):
                continue
            if is_deep:
                self.births.note(op, result)
            lineage = inherit(self.lineages, op, result)
            if lineage is not None:
                self.lineages.set(result, lineage)
