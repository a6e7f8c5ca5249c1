"""Keeps the probe's notes on tensors up to date as operations run."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from attnscope.following.births import Births
from attnscope.following.inheritance import inherit
from attnscope.following.lineage import Lineages, is_weight
from attnscope.following.operation import Operation
from attnscope.following.writes import Writes
from attnscope.tensors import is_plain

_RESULTS_FOLLOWED = 8


def results_of(op: Operation, returned: Any) -> list[Tensor]:
    if op.name == "setitem":
        returned = op.args[0]
    listed = returned[:_RESULTS_FOLLOWED] if isinstance(returned, (tuple, list)) else [returned]
    return [each for each in listed if is_plain(each) and each.numel() > 0]


class Follower:
    def __init__(self) -> None:
        self.lineages = Lineages()
        self.births = Births()
        self.writes = Writes()

    def note(self, op: Operation, results: list[Tensor]) -> None:
        for result in results:
            if is_weight(result):
                continue
            self.births.note(op, result)
            lineage = inherit(self.lineages, op, result)
            if lineage is not None:
                self.lineages.set(result, lineage)
