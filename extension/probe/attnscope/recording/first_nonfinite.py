"""Of a step's calls with NaN or Inf, keeps the first, which the others follow from."""

from __future__ import annotations

import torch

from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import write_finished

_IN_FORWARD = ("input", "output")


class FirstNonfinite:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.record: CallRecord | None = None
        # As `CallRecord.first_nonfinite` gives it.
        self.place: str | None = None

    def consider(self, record: CallRecord, place: str) -> None:
        """Calls come in the order of backward, so for a NaN in forward a later one can be first."""
        first = self.record
        is_earlier = first is None or self.place not in _IN_FORWARD or record.order < first.order
        if first is None or (place in _IN_FORWARD and is_earlier):
            self.record, self.place = record, place

    def tell_steps(self) -> None:
        if self.record is not None and self.place is not None:
            recorder = self._recorder
            is_half = self.record.inputs["q"].dtype == torch.float16
            # Attention in float32 can be sent an overflow by a layer in float16.
            is_half |= self.place == "arrived" and recorder.tracer.has_seen_float16
            line = recorder.sites.lines[self.record.site]
            recorder.steps.note_nonfinite(self.place, [line], is_half=is_half)

    def drop(self) -> None:
        self.record = self.place = None

    def write(self, *, is_fatal: bool) -> int | None:
        """Returns the call's id. One that ends the run is kept, however many came before it."""
        recorder, record = self._recorder, self.record
        kind = (self.place, recorder.steps.loss_is_scaled)
        self.drop()
        if record is None or not (recorder.policy.wants_failure(kind) or is_fatal):
            return None
        return write_finished(recorder, record, "fatal" if is_fatal else "nonfinite").id
