"""Each site's largest score and gradient norm by step, in bounded memory."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Optional

from torch import Tensor

from attnscope.base.fields import Json
from attnscope.capture.log import EventLog

# A step and its value. None is NaN or Inf.
Point = tuple[int, Optional[float]]

MAX_POINTS = 1024
# The latest steps are all kept, since they may lead up to a failure.
RECENT_POINTS = 128
_BUCKETS = 256
_MAX_SHAPES = 256
_SECONDS_BETWEEN_WRITES = 1.0
_TIME_SHARE = 0.002


class Series:
    def __init__(self) -> None:
        self.points: list[Point] = []

    def note(self, step: int, value: float | None) -> None:
        points = self.points
        if points and points[-1][0] == step:
            before = points.pop()[1]
            value = None if value is None or before is None else max(before, value)
        points.append((step, value))
        if len(points) > MAX_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keeps the maximum of each range of steps, and one NaN if the range had any."""
        old, recent = self.points[:-RECENT_POINTS], self.points[-RECENT_POINTS:]
        # A power of two, so that each range is a union of earlier ones.
        width = 1 << (old[-1][0] // _BUCKETS).bit_length()
        kept: dict[tuple[int, bool], Point] = {}
        for step, value in old:
            key = (step // width, value is None)
            if key not in kept or (value or 0) > (kept[key][1] or 0):
                kept[key] = (step, value)
        self.points = sorted(kept.values(), key=lambda point: point[0]) + recent


class SiteHistory:
    def __init__(self) -> None:
        self.calls = 0
        self.scores = Series()
        self.gradients = Series()
        # Of q, with the number of keys.
        self.shapes: set[tuple[tuple[int, ...], int]] = set()

    def note_call(self, q: Tensor, k: Tensor) -> None:
        self.calls += 1
        self.note_shapes(q, k)

    def note_shapes(self, q: Tensor, k: Tensor) -> None:
        if len(self.shapes) < _MAX_SHAPES:
            self.shapes.add((q.shape, k.size(-2)))


class History:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self.sites: defaultdict[int, SiteHistory] = defaultdict(SiteHistory)
        self._due = 0.0

    def note_step(self, counts: Json) -> None:
        if time.monotonic() >= self._due:
            self.write(counts)
        else:
            self._write_counts(counts)

    def _write_counts(self, counts: Json) -> None:
        """After every step, so that steps and calls agree however the process ends."""
        calls = [(site, own.calls) for site, own in self.sites.items()]
        self._log.write_counts({**counts, "calls": calls})

    def write(self, counts: Json) -> None:
        began = time.monotonic()
        self._write_counts(counts)
        sites = [
            {
                "site": site,
                "calls": own.calls,
                "scores": own.scores.points,
                "gradients": own.gradients.points,
                "shapes": sorted(own.shapes),
            }
            for site, own in self.sites.items()
        ]
        self._log.replace("history.json", {**counts, "sites": sites})
        self._due = began + max(_SECONDS_BETWEEN_WRITES, (time.monotonic() - began) / _TIME_SHARE)
