"""Of a step's snapshots with NaN or Inf, keeps the one that the others follow from."""

from __future__ import annotations

import torch

from attnscope.recorder import Recorder
from attnscope.snapshot import Snapshot, write_snapshot
from attnscope.tensors import describe_all, nonfinite_roles

_IN_FORWARD = ("input", "output")


def trouble_in(snapshot: Snapshot) -> str | None:
    """Where its first NaN or Inf is, in the words of the keeping policy."""
    bad = nonfinite_roles(describe_all(snapshot.tensors))
    kinds = {"out": "output", "gradOut": "arrived", **dict.fromkeys(snapshot.form.inputs, "input")}
    found = {kinds.get(role, "born") for role in bad}
    return next((kind for kind in (*_IN_FORWARD, "arrived", "born") if kind in found), None)


class Suspects:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.first: Snapshot | None = None
        self.kind: str | None = None

    def consider(self, snapshot: Snapshot, kind: str) -> None:
        """They come in the order of backward, which for a fault of forward is the wrong one."""
        first = self.first
        is_earlier = first is None or self.kind not in _IN_FORWARD or snapshot.order < first.order
        if first is None or (kind in _IN_FORWARD and is_earlier):
            self.first, self.kind = snapshot, kind

    def tell_steps(self) -> None:
        if self.first is not None and self.kind is not None:
            recorder = self._recorder
            is_half = self.first.form.inputs["q"].dtype == torch.float16
            # Attention in float32 can be sent an overflow by a layer in float16.
            is_half |= self.kind == "arrived" and recorder.follower.has_seen_float16
            line = recorder.sites.lines[self.first.site]
            recorder.steps.note_nonfinite(self.kind, [line], is_half=is_half)

    def drop(self) -> None:
        self.first = self.kind = None

    def write(self, *, is_fatal: bool) -> int | None:
        """One that ends the run is kept, however many came before it."""
        recorder, first = self._recorder, self.first
        kind = (self.kind, recorder.steps.loss_is_scaled)
        self.drop()
        if first is None or not (recorder.policy.wants_failure(kind) or is_fatal):
            return None
        return write_snapshot(recorder, first, "fatal" if is_fatal else "nonfinite")
