"""Measures the heads of a step's calls, and hands on one reading for each site when it ends."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.settings import Settings
from attnscope.capture.heads_file import HeadsFile
from attnscope.capture.log import EventLog
from attnscope.recording.heads import trackers
from attnscope.recording.heads.schedule import Schedule
from attnscope.recording.heads.tensorboard import TensorBoard
from attnscope.recording.heads.trackers import Reading
from attnscope.recording.record import CallRecord
from attnscope.recording.sites import Sites
from attnscope.recording.steps import Steps
from attnscope.tensors.heads import ScoreForm, largest_of_heads, norm_by_head, weights_by_head

# On a CPU the measurement competes with the training for the same cores.
_SCORES_SAMPLED, _SCORES_SAMPLED_ON_CPU = 2**23, 2**20
# Of one site in one step, with gradients and without.
_MAX_CALLS = 32
_GRADIENTS = ("dq", "dk", "dv")


class _Pending(NamedTuple):
    site: int
    has_backward: bool
    measures: dict[str, Tensor]


class HeadHealth:
    """Its `measure` methods must be called unobserved."""

    def __init__(self, log: EventLog, settings: Settings, steps: Steps, sites: Sites) -> None:
        self._steps, self._sites = steps, sites
        self._is_wanted = not settings.is_comparison
        self._file = HeadsFile(log)
        self._tensorboard = TensorBoard(settings.tensorboard)
        self.schedule = Schedule(settings.health_every)
        self.on_largest_score: Callable[[int, float], None] = lambda *_: None
        # Whether this step's calls are measured.
        self.is_due = self._is_wanted
        self._pending: list[_Pending] = []
        self._calls: Counter[tuple[int, str]] = Counter()
        self._readings: dict[tuple[int, bool], Reading] = {}
        self._has_trained: set[int] = set()
        self._seconds = 0.0
        trackers.start_over()

    def measure_weights(self, record: CallRecord, *, has_backward: bool) -> None:
        if record.cut is not None or not self._has_room(record.site, str(has_backward)):
            return
        began = time.monotonic()
        # Shapes may disagree in a kernel of the script's, and memory may be short.
        with suppress(RuntimeError, IndexError):
            self._pending.append(_Pending(record.site, has_backward, _weights_of(record)))
        self._seconds += time.monotonic() - began

    def measure_gradients(self, site: int, results: dict[str, Tensor]) -> None:
        if self._has_room(site, "gradients"):
            began = time.monotonic()
            norms = {role: norm_by_head(results[role]) for role in _GRADIENTS if role in results}
            self._pending.append(_Pending(site, True, norms))
            self._seconds += time.monotonic() - began

    def _has_room(self, site: int, kind: str) -> bool:
        self._calls[site, kind] += 1
        return self._is_wanted and self._calls[site, kind] <= _MAX_CALLS

    def read(self) -> None:
        """Waits for the device."""
        pending, self._pending = self._pending, []
        values = iter(_to_host([each for entry in pending for each in entry.measures.values()]))
        began = time.monotonic()
        for site, has_backward, measures in pending:
            reading = self._readings.setdefault((site, has_backward), {})
            for name in measures:
                by_head = next(values)
                if name == "score":
                    self.on_largest_score(site, trackers.worst(name, by_head))
                if (usable := self._usable(name, by_head)) is not None:
                    reading[name] = _worse(name, reading.get(name), usable)
        self._seconds += time.monotonic() - began

    def _usable(self, name: str, by_head: list[float]) -> list[float] | None:
        if name not in _GRADIENTS:
            return None if min(by_head) < 0 else by_head
        # An overflow is how a loss scaler finds its scale.
        if self._steps.loss_is_scaled and not math.isfinite(sum(by_head)):
            return None
        return [each / (self._steps.loss_scale or 1) for each in by_head]

    def end_step(self) -> None:
        self.read()
        step, began = self._steps.current, time.monotonic()
        by_site = self._without_validation()
        self._readings = {}
        self._calls.clear()
        if by_site:
            self._file.append(step, by_site)
            trackers.note(step, by_site, self._sites.names)
            self._tensorboard.write(step)
        if self.is_due:
            self.schedule.note_measured(step, self._seconds + time.monotonic() - began)
        self._seconds = 0.0

    def _without_validation(self) -> dict[int, Reading]:
        """A site that trains counts by its training, unless only its validation has a NaN."""
        trained = {site: own for (site, trains), own in self._readings.items() if trains and own}
        self._has_trained.update(trained)
        # In a step that is measured whole, a site with no backward among others is a frozen one.
        may_be_frozen = self.is_due and bool(trained)
        others = {
            site: own
            for (site, trains), own in self._readings.items()
            if own and not trains
            if may_be_frozen or site not in self._has_trained or not _is_finite(own)
        }
        return dict(sorted({**others, **trained}.items()))

    def begin_step(self) -> None:
        is_due = self.schedule.is_due(self._steps.current)
        self.is_due = self._is_wanted and (is_due or self._steps.is_deep)

    @property
    def has_measurements(self) -> bool:
        return bool(self._calls)

    def start_over(self) -> None:
        self.schedule.start_over()
        self.begin_step()
        trackers.start_over()


def _weights_of(record: CallRecord) -> dict[str, Tensor]:
    inputs, facts = record.inputs, record.facts
    q, k, variant = inputs["q"], inputs["k"], facts.get("variant") or {}
    mask, sinks = inputs.get("mask"), inputs.get("sinks")
    form = ScoreForm(mask, facts["scale"], facts["causal"], variant, sinks)
    most = _SCORES_SAMPLED_ON_CPU if q.is_cpu else _SCORES_SAMPLED
    if record.modify_scores is not None:
        with suppress(Exception):  # the script's functions may not take indices that broadcast
            return weights_by_head(q, k, form._replace(modify=record.modify_scores), most)
    measures = weights_by_head(q, k, form, most)
    if record.largest_scores is not None and not variant:  # which are of more queries
        measures["score"] = largest_of_heads(record.largest_scores, q, k)
    written = facts.get("written", {})
    is_softmax = written.get("over", "keys") == "keys" and "alteredBy" not in written
    is_known = is_softmax and not record.traits.has_measured_mask
    return measures if is_known else {"score": measures["score"]}


def _is_finite(reading: Reading) -> bool:
    return all(math.isfinite(each) for by_head in reading.values() for each in by_head)


def _to_host(tensors: list[Tensor]) -> list[list[float]]:
    """With one transfer for each device and dtype."""
    values = {}
    for kind in {(each.device, each.dtype) for each in tensors}:
        own = [each for each in tensors if (each.device, each.dtype) == kind]
        values[kind] = iter(torch.cat(own).tolist())
    return [[next(values[t.device, t.dtype]) for _ in range(len(t))] for t in tensors]


def _worse(name: str, earlier: list[float] | None, later: list[float]) -> list[float]:
    if earlier is None or len(earlier) != len(later):
        return later
    return [trackers.worst(name, pair) for pair in zip(earlier, later)]
