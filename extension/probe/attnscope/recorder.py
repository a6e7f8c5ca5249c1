"""What the parts of the probe share within one process."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from attnscope.keeping import KeepingPolicy
from attnscope.log import EventLog
from attnscope.sites import Sites
from attnscope.steps import Steps
from attnscope.tensors import unobserved


class Recorder:
    def __init__(self, log: EventLog, step_limit: int | None) -> None:
        self.log = log
        self.steps = Steps(log, step_limit)
        self.sites = Sites(log)
        self.policy = KeepingPolicy()
        self.call_ids = itertools.count()
        self._said: set[str] = set()

    def write_once(self, event: str, **fields: object) -> None:
        key = repr((event, fields))
        if key not in self._said:
            self._said.add(key)
            self.log.write(event, **fields)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Runs the probe's own work: unseen by the script, and never the cause of its failure."""
        try:
            self.write_once("torch", version=str(torch.__version__))
            with unobserved():
                yield
        except Exception:
            with suppress(OSError):
                self.write_once("probe-error", message=traceback.format_exc())
