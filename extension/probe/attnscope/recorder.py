"""What the parts of the probe share within one process."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from attnscope.following.follower import Follower
from attnscope.keeping import KeepingPolicy
from attnscope.log import EventLog
from attnscope.request import StandIn
from attnscope.sites import Sites
from attnscope.steps import Steps
from attnscope.tensors import unobserved

_MOST_POSTPONED = 256


class Recorder:
    def __init__(self, log: EventLog, step_limit: int | None) -> None:
        self.log = log
        self.steps = Steps(log, step_limit)
        self.sites = Sites(log)
        self.policy = KeepingPolicy()
        self.follower = Follower()
        self.call_ids = itertools.count()
        self.layout_ids = itertools.count()
        # One call is held on to, in case a derivative of it turns out not to exist.
        self.latest_differentiated: StandIn | None = None
        self._postponed: list[Callable[[], None]] = []
        self._said: set[str] = set()

    def write_once(self, event: str, **fields: object) -> None:
        key = repr((event, fields))
        if key not in self._said:
            self._said.add(key)
            self.log.write(event, **fields)

    def postpone(self, write: Callable[[], None]) -> None:
        """For facts that are complete only when the forward pass is."""
        if len(self._postponed) >= _MOST_POSTPONED:
            self.catch_up()
        self._postponed.append(write)

    def catch_up(self) -> None:
        postponed, self._postponed = self._postponed, []
        for write in postponed:
            with self.recording():
                write()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Runs the probe's own work: unseen by the script, and never the cause of its failure."""
        try:
            self.write_once("torch", version=str(torch.__version__))
            with unobserved():
                yield
        except Exception:
            self.note_own_failure()

    def note_own_failure(self) -> None:
        with suppress(OSError):
            self.write_once("probe-error", message=traceback.format_exc())
