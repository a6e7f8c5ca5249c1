"""Measures finished calls on their device, and reads the numbers back once a step."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from torch import Tensor

from attnscope.cutting import can_cut, norms_by_head
from attnscope.recorder import Recorder
from attnscope.scores import largest_by_head
from attnscope.snapshot import Snapshot
from attnscope.suspects import Suspects, trouble_in
from attnscope.tensors import describe_all, has_memory, unobserved
from attnscope.watching.fetch import Fetch, norms_of
from attnscope.watching.history import History

# A call is held until its numbers have arrived. Past this size, only its worst head is.
LARGEST_HELD_BYTES = 2**25
_MOST_CALLS_HELD = 64
_SCORES_SAMPLED = 2**22
# Scores cost a matrix product, so each site's are measured as often as this share of time allows,
# and whenever q and k have grown by this much since.
_TIME_SHARE = 0.002
_GROWTH = 2.0
_LARGE_SCORE, _GROWTH_WHEN_LARGE = 1000.0, 1.25
_GRADIENTS = ("dq", "dk", "dv")


class _Reading(NamedTuple):
    snapshot: Snapshot
    # Of q and k; then of the gradients or, with no backward, of the output.
    norm_count: int
    elements: float
    has_score: bool


class _Batch(NamedTuple):
    readings: list[_Reading]
    fetch: Fetch
    has_loss_scale: bool


class _Pace:
    due = 0.0
    # Of q and k.
    due_size = math.inf


class Readings:
    def __init__(self, recorder: Recorder, history: History, suspects: Suspects) -> None:
        self._recorder, self._history, self._suspects = recorder, history, suspects
        self._readings: list[_Reading] = []
        self._measured: list[Tensor] = []
        self._scores: list[Tensor] = []
        self._bytes = 0
        self._sent: deque[_Batch] = deque()
        self._paces: defaultdict[int, _Pace] = defaultdict(_Pace)
        self.loss_scale: Tensor | None = None
        # The step's largest, and its site.
        self.peak = (0.0, 0)

    def add(self, snapshot: Snapshot, q: Tensor, k: Tensor, *, is_reused: bool = False) -> None:
        """`is_reused` if its tensors' memory is about to be, as in compiled code."""
        if snapshot.weights:
            if not all(map(has_memory, snapshot.weights)):
                return
            is_reused = True
        results = snapshot.results
        measured = {"q": q, "k": k}
        for role in _GRADIENTS if "gradOut" in results else ("out",):
            if role in results:
                measured[role] = results[role]
        has_score = time.monotonic() >= self._paces[snapshot.site].due and self._sample(snapshot)
        size = 4 * (q.nbytes + k.nbytes) + snapshot.other_bytes
        is_large = size > LARGEST_HELD_BYTES
        if is_large or is_reused:
            with unobserved():
                measured = _let_go(snapshot, measured, is_large=is_large, is_reused=is_reused)
        self._measured += measured.values()
        self._readings.append(_Reading(snapshot, len(measured), q.numel() * k.numel(), has_score))
        self._bytes += size
        if self._bytes > LARGEST_HELD_BYTES or len(self._readings) >= _MOST_CALLS_HELD:
            with unobserved():
                self.send()

    def send(self) -> None:
        """Also reads what has arrived, which waits for nothing."""
        readings, measured, scalars = self._readings, self._measured, self._scores
        self._readings, self._measured, self._scores, self._bytes = [], [], [], 0
        if readings:
            scale = [] if self.loss_scale is None else [self.loss_scale]
            fetch = Fetch([*norms_of(measured), *scalars, *scale])
            self._sent.append(_Batch(readings, fetch, bool(scale)))
        while self._sent and self._sent[0].fetch.has_arrived:
            self._read(self._sent.popleft())

    def settle(self) -> None:
        """The step's one wait for the device."""
        self.send()
        if self._sent:
            self._sent[-1].fetch.values()
        while self._sent:
            self._read(self._sent.popleft())

    def _sample(self, snapshot: Snapshot) -> bool:
        began = time.monotonic()
        largest = _largest_score(snapshot)
        spent = (time.monotonic() - began) * len(self._paces)
        self._paces[snapshot.site].due = began + spent / _TIME_SHARE
        if largest is not None:
            self._scores.append(largest)
        return largest is not None

    def _read(self, batch: _Batch) -> None:
        values = batch.fetch.values()
        if batch.has_loss_scale and 0 < values[-1] < math.inf:
            self._recorder.steps.loss_scale = values[-1]
        norms = iter(values)
        scores = iter(values[sum(each.norm_count for each in batch.readings) :])
        for reading in batch.readings:
            own = list(islice(norms, reading.norm_count))
            self._note(reading, own, next(scores) if reading.has_score else None)

    def _note(self, reading: _Reading, norms: list[float], score: float | None) -> None:
        snapshot, steps = reading.snapshot, self._recorder.steps
        history, pace = self._history.sites[snapshot.site], self._paces[snapshot.site]
        if not snapshot.is_intact:
            return
        has_backward = "gradOut" in snapshot.results
        trouble, gradient = None, math.hypot(*norms[2:])
        if not math.isfinite(sum(norms)):
            trouble = trouble_in(snapshot)
            if trouble is None:  # only the squares left float32's range
                facts = describe_all(snapshot.results)
                gradient = max(facts.get(role, {}).get("norm", 0.0) for role in _GRADIENTS)
            else:
                self._suspects.consider(snapshot, trouble)
        if has_backward and not (trouble and steps.loss_is_scaled):
            history.gradients.note(
                steps.current, None if trouble else gradient / (steps.loss_scale or 1)
            )
        size = norms[0] * norms[1] / math.sqrt(reading.elements or 1)
        if trouble == "input":
            history.scores.note(steps.current, None)
            return
        if (score is None and size > pace.due_size) or not math.isfinite(score or 0):
            score = (snapshot.form.scores() or {}).get("largest")
        if score is not None:
            pace.due_size = size * (_GROWTH_WHEN_LARGE if score > _LARGE_SCORE else _GROWTH)
            history.scores.note(steps.current, score)
            self.peak = max(self.peak, (score, snapshot.site))


def _let_go(
    snapshot: Snapshot, measured: dict[str, Tensor], *, is_large: bool, is_reused: bool
) -> dict[str, Tensor]:
    """Returns tensors with the same norms that do not hold the call's memory."""
    if is_large and can_cut(snapshot.tensors, snapshot.form.facts):
        by_head = norms_by_head(snapshot.tensors)
        snapshot.cut_down(by_head)
        return {role: by_head[role] for role in measured}
    if is_reused:
        snapshot.copy_tensors()
        copies = snapshot.tensors
        return {role: copies[role] for role in measured}
    return measured


def _largest_score(snapshot: Snapshot) -> Tensor | None:
    with unobserved(), suppress(RuntimeError, IndexError):
        form = snapshot.form
        q, k, mask = form.inputs["q"], form.inputs["k"], form.inputs.get("mask")
        scale, causal = form.facts["scale"], form.is_top_left
        return largest_by_head(q, k, mask, scale, causal, _SCORES_SAMPLED).amax()
    return None
