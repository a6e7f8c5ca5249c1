"""Measures finished calls on their device, and reads the numbers back once a step."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from torch import Tensor

from attnscope.recording.light.history import History
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import has_memory, unobserved
from attnscope.tensors.fetch import Fetch, norms_of
from attnscope.tensors.scores import largest_by_head
from attnscope.tensors.statistics import describe_all
from attnscope.tensors.worst_head import can_cut, norms_by_head

# A call is held until its norms have been read. Above this size, only its worst head is.
LARGEST_HELD_BYTES = 2**25
_MAX_CALLS_HELD = 64
_SCORES_SAMPLED = 2**22
# Scores cost a matrix product, so each site's are measured as often as this share of time allows,
# and whenever q and k have grown by this much since.
_TIME_SHARE = 0.002
_GROWTH = 2.0
_LARGE_SCORE, _GROWTH_WHEN_LARGE = 1000.0, 1.25
_GRADIENTS = ("dq", "dk", "dv")


class _Measurement(NamedTuple):
    record: CallRecord
    # Of q and k; then of the gradients or, with no backward, of the output.
    norm_count: int
    elements: float
    has_score: bool


class _Batch(NamedTuple):
    measurements: list[_Measurement]
    fetch: Fetch
    has_loss_scale: bool


class _Schedule:
    due = 0.0
    # Scores are measured again when q and k exceed this size.
    due_size = math.inf


class Measurements:
    def __init__(
        self, recorder: Recorder, history: History, on_nonfinite: Callable[[CallRecord, str], None]
    ) -> None:
        self._recorder, self._history, self._on_nonfinite = recorder, history, on_nonfinite
        self._measurements: list[_Measurement] = []
        self._measured: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._bytes = 0
        self._sent: deque[_Batch] = deque()
        self._schedules: defaultdict[int, _Schedule] = defaultdict(_Schedule)
        self.loss_scale: Tensor | None = None
        # The step's largest, and its site.
        self.peak = (0.0, 0)

    def add(self, record: CallRecord, q: Tensor, k: Tensor, *, is_reused: bool = False) -> None:
        """`is_reused` means that its tensors' memory is about to be reused, as in compiled code."""
        if record.weights:
            if not all(map(has_memory, record.weights)):
                return
            is_reused = True
        results = record.results
        measured = {"q": q, "k": k}
        for role in _GRADIENTS if "gradOut" in results else ("out",):
            if role in results:
                measured[role] = results[role]
        has_score = time.monotonic() >= self._schedules[record.site].due and self._sample(record)
        size = 4 * (q.nbytes + k.nbytes) + record.other_bytes
        is_large = size > LARGEST_HELD_BYTES
        if is_large or is_reused:
            with unobserved():
                measured = _release_memory(record, measured, is_large=is_large, is_reused=is_reused)
        self._measured += measured.values()
        self._measurements.append(
            _Measurement(record, len(measured), q.numel() * k.numel(), has_score)
        )
        self._bytes += size
        if self._bytes > LARGEST_HELD_BYTES or len(self._measurements) >= _MAX_CALLS_HELD:
            with unobserved():
                self.send()

    def send(self) -> None:
        """Starts copying numbers to the host, and reads those that have arrived. Never waits."""
        measurements, measured, scalars = self._measurements, self._measured, self._scores
        self._measurements, self._measured, self._scores, self._bytes = [], [], [], 0
        if measurements:
            scale = [] if self.loss_scale is None else [self.loss_scale]
            fetch = Fetch([*norms_of(measured), *scalars, *scale])
            self._sent.append(_Batch(measurements, fetch, bool(scale)))
        while self._sent and self._sent[0].fetch.has_arrived:
            self._read(self._sent.popleft())

    def wait_for_measurements(self) -> None:
        """The only synchronisation with the device in a step."""
        self.send()
        if self._sent:
            self._sent[-1].fetch.values()
        while self._sent:
            self._read(self._sent.popleft())

    def _sample(self, record: CallRecord) -> bool:
        began = time.monotonic()
        largest = _largest_score(record)
        spent = (time.monotonic() - began) * len(self._schedules)
        self._schedules[record.site].due = began + spent / _TIME_SHARE
        if largest is not None:
            self._scores.append(largest)
        return largest is not None

    def _read(self, batch: _Batch) -> None:
        values = batch.fetch.values()
        if batch.has_loss_scale and 0 < values[-1] < math.inf:
            self._recorder.steps.loss_scale = values[-1]
        norms = iter(values)
        scores = iter(values[sum(each.norm_count for each in batch.measurements) :])
        for measurement in batch.measurements:
            own = list(islice(norms, measurement.norm_count))
            self._note(measurement, own, next(scores) if measurement.has_score else None)

    def _note(self, measurement: _Measurement, norms: list[float], score: float | None) -> None:
        record, steps = measurement.record, self._recorder.steps
        history, schedule = self._history.sites[record.site], self._schedules[record.site]
        if not record.is_intact:
            return
        has_backward = "gradOut" in record.results
        nonfinite, gradient = None, math.hypot(*norms[2:])
        if not math.isfinite(sum(norms)):
            nonfinite = record.first_nonfinite()
            if nonfinite is None:  # the values are finite, and only their squares overflowed
                facts = describe_all(record.results)
                gradient = max(facts.get(role, {}).get("norm", 0.0) for role in _GRADIENTS)
            else:
                self._on_nonfinite(record, nonfinite)
        if has_backward and not (nonfinite and steps.loss_is_scaled):
            history.gradients.note(
                steps.current, None if nonfinite else gradient / (steps.loss_scale or 1)
            )
        size = norms[0] * norms[1] / math.sqrt(measurement.elements or 1)
        if nonfinite == "input":
            history.scores.note(steps.current, None)
            return
        if (score is None and size > schedule.due_size) or not math.isfinite(score or 0):
            score = (record.scores() or {}).get("largest")
        if score is not None:
            schedule.due_size = size * (_GROWTH_WHEN_LARGE if score > _LARGE_SCORE else _GROWTH)
            history.scores.note(steps.current, score)
            self.peak = max(self.peak, (score, record.site))


def _release_memory(
    record: CallRecord, measured: dict[str, Tensor], *, is_large: bool, is_reused: bool
) -> dict[str, Tensor]:
    """Returns tensors with the same norms that do not hold the call's memory."""
    if is_large and can_cut(record.tensors, record.facts):
        by_head = norms_by_head(record.tensors)
        record.cut_down(by_head)
        return {role: by_head[role] for role in measured}
    if is_reused:
        record.clone_tensors()
        copies = record.tensors
        return {role: copies[role] for role in measured}
    return measured


def _largest_score(record: CallRecord) -> Tensor | None:
    with unobserved(), suppress(RuntimeError, IndexError):
        return largest_by_head(*record.score_arguments(), _SCORES_SAMPLED).amax()
    return None
