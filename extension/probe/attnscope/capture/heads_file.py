"""`heads.jsonl`: a line for each site of a measured step. It is thinned when it grows too long."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attnscope.capture.log import EventLog

MAX_STEPS = 1024
MAX_BYTES = 48 * 2**20
# Later values are compared with these.
FIRST_STEPS_KEPT = 3


class _Step(NamedTuple):
    step: int
    byte_count: int


class HeadsFile:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._path: Path | None = None
        self._steps: list[_Step] = []
        self._bytes = 0

    def append(self, step: int, by_site: Mapping[int, Mapping[str, list[float]]]) -> None:
        if not self._log.is_open:
            return
        path = self._log.folder / "heads.jsonl"
        if path != self._path:  # as in a forked process
            self._path, self._steps, self._bytes = path, [], 0
        text = "".join(_line(step, site, reading) for site, reading in by_site.items()).encode()
        with suppress(OSError):
            with path.open("r+b" if self._steps else "wb") as file:
                # What a full disk left of a step is written over.
                file.truncate(self._bytes)
                file.seek(self._bytes)
                file.write(text)
            self._steps.append(_Step(step, len(text)))
            self._bytes += len(text)
            if len(self._steps) > MAX_STEPS or self._bytes > MAX_BYTES:
                self._thin(path)

    def _thin(self, path: Path) -> None:
        """Keeps the first steps, the latest quarter, and an even spread of as many in between."""
        steps, quarter = self._steps, max(1, len(self._steps) // 4)
        # A power of two, so that each range of steps is a union of earlier ones.
        width = 1 << (max(each.step for each in steps) // quarter).bit_length()
        spread = {steps[at].step // width: at for at in reversed(range(len(steps) - quarter))}
        kept = {*range(FIRST_STEPS_KEPT), *spread.values(), *range(len(steps))[-quarter:]}
        partial = path.with_name(f"{path.name}.new")
        with path.open("rb") as old, partial.open("wb") as new:
            for at, each in enumerate(steps):
                text = old.read(each.byte_count)
                if at in kept:
                    new.write(text)
        partial.replace(path)
        self._steps = [each for at, each in enumerate(steps) if at in kept]
        self._bytes = sum(each.byte_count for each in self._steps)


def _line(step: int, site: int, reading: Mapping[str, list[float]]) -> str:
    """Null is NaN or Inf."""
    rounded = {
        name: [float(f"{each:.4g}") if each < 1e308 else None for each in by_head]
        for name, by_head in reading.items()
    }
    return json.dumps({"step": step, "site": site, **rounded}, separators=(",", ":")) + "\n"
