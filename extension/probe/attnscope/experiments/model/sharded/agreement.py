"""Has the ranks agree on making a collective that the script does not make.

They talk through the job's store, where a rank can stop waiting. In a collective it cannot.
"""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from attnscope.torch_api import RANKS, ranks

_SECONDS = 20.0
_POLL_SECONDS = 0.02


class Agreements:
    """Each has one outcome for all ranks. After a refusal, no rank asks again."""

    def __init__(self) -> None:
        self._made = 0
        self._is_refused = False

    def agree(self, proposal: object) -> bool:
        """Whether every rank makes the same proposal in time."""
        if ranks.own_rank() is None:
            return True
        if self._is_refused or not RANKS.is_on:
            return False
        self._is_refused = True
        with suppress(RuntimeError):  # the store's host has ended
            self._is_refused = not _vote(self._store(), repr(proposal))
        self._made += 1
        return not self._is_refused

    def refuse(self) -> None:
        """So that the others do not wait for this rank."""
        if ranks.own_rank() is not None and RANKS.is_on and not self._is_refused:
            self._is_refused = True
            with suppress(RuntimeError):
                _decide(self._store(), "no")

    def _store(self) -> Any:
        # A restarted job may keep its store.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        prefix = f"attnscope/{attempt}/{self._made}"
        return dist.PrefixStore(prefix, ranks.default_store())  # type: ignore[attr-defined]


def _vote(store: Any, proposal: str) -> bool:
    digest = hashlib.sha256(proposal.encode()).hexdigest()
    if store.compare_set("proposal", "", digest) != digest.encode():
        return _decide(store, "no")
    if store.add("votes", 1) == dist.get_world_size():
        return _decide(store, "yes")
    deadline = time.monotonic() + _SECONDS
    while not store.check(["outcome"]) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return _decide(store, "no")


def _decide(store: Any, outcome: str) -> bool:
    """Only the first outcome is stored, and every rank reads that one."""
    return bool(store.compare_set("outcome", "", outcome) == b"yes")
