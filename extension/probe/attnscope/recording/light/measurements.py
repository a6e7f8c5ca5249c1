"""Measures finished calls on their device, and reads the numbers back once a step."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Optional

from torch import Tensor

from attnscope.recording.light.history import History
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import has_memory, unobserved
from attnscope.tensors.fetch import Fetch, norms_of
from attnscope.tensors.statistics import describe_all
from attnscope.tensors.worst_head import can_cut, norms_by_head

# A call is held until its norms have been read. Above this size, only its worst head is.
LARGEST_HELD_BYTES = 2**25
_MAX_CALLS_HELD = 64
# Scores are measured in some steps only, and whenever q and k have grown by this much since.
_GROWTH = 2.0
_LARGE_SCORE, _GROWTH_WHEN_LARGE = 1000.0, 1.25
_GRADIENTS = ("dq", "dk", "dv")


# The site; its record, asked for only if the call needs a closer look; how many results were
# measured; whether those are gradients; and the product of q's and k's counts of elements.
# A named tuple would take longer to make.
Measurement = tuple[int, Callable[[], Optional[CallRecord]], int, bool, float]


class _Batch(NamedTuple):
    measurements: list[Measurement]
    fetch: Fetch
    has_loss_scale: bool


class _Growth:
    """The size of a site's q and k."""

    latest = 0.0
    # Past this, its scores are measured again.
    limit = math.inf


class Measurements:
    def __init__(
        self, recorder: Recorder, history: History, on_nonfinite: Callable[[CallRecord, str], None]
    ) -> None:
        self._recorder, self._history, self._on_nonfinite = recorder, history, on_nonfinite
        self._measurements: list[Measurement] = []
        # Apart, since q and k are often views with gaps, which one kernel cannot take together.
        self._inputs: list[Tensor] = []
        self._results: list[Tensor] = []
        self._bytes = 0
        self._sent: deque[_Batch] = deque()
        self._growth: defaultdict[int, _Growth] = defaultdict(_Growth)
        self.loss_scale: Tensor | None = None
        # The step's largest, and its site.
        self.peak = (0.0, 0)
        recorder.heads.on_largest_score = self._note_sampled_score

    def add(self, record: CallRecord, q: Tensor, k: Tensor, *, is_reused: bool = False) -> None:
        """`is_reused` means that its tensors' memory is about to be reused, as in compiled code."""
        if record.weights:
            if not all(map(has_memory, record.weights)):
                return
            is_reused = True
        results, heads = record.results, self._recorder.heads
        has_backward = "gradOut" in results
        roles = _GRADIENTS if has_backward else ("out",)
        measured = {"q": q, "k": k, **{role: results[role] for role in roles if role in results}}
        if has_backward and heads.is_due:
            with unobserved():
                heads.measure_gradients(record.site, results)
        size = held_bytes(q, k) + record.other_bytes
        is_large = size > LARGEST_HELD_BYTES
        if is_large or is_reused:
            with unobserved():
                measured = _release_memory(record, measured, is_large=is_large, is_reused=is_reused)
        tensors = list(measured.values())

        def if_intact() -> CallRecord | None:
            return record if record.is_intact else None

        measurement = (
            record.site,
            if_intact,
            len(tensors) - 2,
            has_backward,
            q.numel() * k.numel(),
        )
        self.add_tensors(measurement, tensors[:2], tensors[2:], size)

    def add_tensors(
        self,
        measurement: Measurement,
        q_and_k: Sequence[Tensor],
        results: Sequence[Tensor],
        size: int,
    ) -> None:
        self._inputs += q_and_k
        self._results += results
        self._measurements.append(measurement)
        self._bytes += size
        if self._bytes > LARGEST_HELD_BYTES or len(self._measurements) >= _MAX_CALLS_HELD:
            with unobserved():
                self.send()

    def send(self) -> None:
        """Starts copying numbers to the host, and reads those that have arrived. Never waits."""
        measurements, inputs, results = self._measurements, self._inputs, self._results
        if measurements:
            self._measurements, self._inputs, self._results, self._bytes = [], [], [], 0
            scale = [] if self.loss_scale is None else [self.loss_scale]
            fetch = Fetch([*norms_of(inputs), *norms_of(results), *scale])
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
        if self._recorder.heads.has_measurements:
            self._recorder.heads.read()

    def _read(self, batch: _Batch) -> None:
        values, steps = batch.fetch.values(), self._recorder.steps
        if batch.has_loss_scale and 0 < values[-1] < math.inf:
            steps.loss_scale = values[-1]
        step, scale, sites = steps.current, steps.loss_scale or 1, self._history.sites
        end = 2 * len(batch.measurements)
        for at, each in enumerate(batch.measurements):
            site, _, count, has_backward, elements = each
            size = values[2 * at] * values[2 * at + 1] / math.sqrt(elements or 1)
            norm = math.hypot(*values[end : end + count])
            end += count
            growth = self._growth[site]
            if has_backward and norm + size < math.inf and size <= growth.limit:
                growth.latest = size
                sites[site].gradients.note(step, norm / scale)
            else:
                self._examine(each, size, norm)

    def _examine(self, measurement: Measurement, size: float, norm: float) -> None:
        """A call with no backward, with q and k that have grown, or with NaN or Inf."""
        _, get_record, _, has_backward, _ = measurement
        if (record := get_record()) is None:
            return
        steps, heads = self._recorder.steps, self._recorder.heads
        history, growth = self._history.sites[record.site], self._growth[record.site]
        nonfinite = None
        if not math.isfinite(size + norm):
            nonfinite = record.first_nonfinite()
            if nonfinite is None:  # the values are finite, and only their squares overflowed
                facts = describe_all(record.results)
                norm = max(facts.get(role, {}).get("norm", 0.0) for role in _GRADIENTS)
            else:
                self._on_nonfinite(record, nonfinite)
        is_failure = nonfinite is not None and not steps.loss_is_scaled
        if has_backward and (is_failure or nonfinite is None):
            gradient = None if nonfinite else norm / (steps.loss_scale or 1)
            history.gradients.note(steps.current, gradient)
        has_grown = size > growth.limit
        if nonfinite == "input":
            history.scores.note(steps.current, None)
        elif math.isfinite(size) or has_grown:
            growth.latest = size
            if (has_grown or is_failure) and (scores := record.scores()) is not None:
                self._note_score(record.site, scores["largest"])
        if has_grown:
            heads.schedule.hasten()
        # The script's score functions may by now be those of another batch.
        if (has_grown or is_failure) and not heads.is_due and record.cut is None:
            if record.modify_scores is None:
                heads.measure_weights(record, has_backward=has_backward)
            heads.measure_gradients(record.site, record.results)

    def _note_sampled_score(self, site: int, score: float) -> None:
        """A deep step logs its calls' scores, and `_examine` notes those that are not finite."""
        if math.isfinite(score) and not self._recorder.steps.is_deep:
            self._note_score(site, score)

    def _note_score(self, site: int, score: float) -> None:
        growth = self._growth[site]
        growth.limit = growth.latest * (_GROWTH_WHEN_LARGE if score > _LARGE_SCORE else _GROWTH)
        self._history.sites[site].scores.note(self._recorder.steps.current, score)
        self.peak = max(self.peak, (score, site))


def held_bytes(q: Tensor, k: Tensor) -> int:
    """With v, the output and the gradients, which are about as large."""
    return 4 * (q.nbytes + k.nbytes)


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
