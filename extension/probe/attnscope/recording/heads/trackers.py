"""The latest reading of every head, as the flat dict that experiment trackers take."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence

from attnscope.base.printing import say

# By the name of a measure, its value for each head.
Reading = dict[str, list[float]]

_KEYS = {"score": "largest_score", "entropy": "entropy", "first": "first_token"}


class _Latest:
    is_recording = False
    step = 0
    readings: dict[int, Reading] = {}
    # Of all sites, by id.
    names: Sequence[str] = ()


def start_over() -> None:
    _Latest.is_recording, _Latest.readings = True, {}


def note(step: int, readings: dict[int, Reading], names: Sequence[str]) -> None:
    _Latest.step, _Latest.names = step, names
    _Latest.readings = {**_Latest.readings, **readings}


def count_heads() -> int:
    return sum(len(each.get("score", ())) for each in _Latest.readings.values())


def worst(name: str, values: Sequence[float]) -> float:
    if any(map(math.isnan, values)):
        return math.nan
    return min(values) if name == "entropy" else max(values)


def health(*, per_head: bool = True) -> dict[str, float]:
    """Each attention layer's latest measurement, for `wandb.log`, `log_dict` or `add_scalar`.

    A layer's value is that of its worst head. It is empty until a first step has been recorded.
    """
    if not _Latest.is_recording:
        _say_nothing_is_recorded()
    flat: dict[str, float] = {}
    counts = Counter(_Latest.names[site] for site in _Latest.readings)
    overall: dict[str, list[float]] = {"score": [], "entropy": []}
    for site, reading in _Latest.readings.items():
        layer = _Latest.names[site] + (f"_{site}" if counts[_Latest.names[site]] > 1 else "")
        for name, by_head in _logged(reading).items():
            key = f"attention_{_KEYS.get(name, name)}/{layer}"
            flat[key] = worst(name, by_head)
            overall.get(name, []).append(flat[key])
            if per_head:
                flat.update((f"{key}/head_{head}", value) for head, value in enumerate(by_head))
    for name, key in (("score", "largest_score"), ("entropy", "smallest_entropy")):
        if overall[name]:
            flat[f"attention/{key}"] = worst(name, overall[name])
    return flat and {**flat, "attention/measured_at_step": float(_Latest.step)}


@functools.cache
def _say_nothing_is_recorded() -> None:
    say("health() is empty: run the script with `attnscope watch`, or in `attnscope.watch()`.")


def _logged(reading: Reading) -> Reading:
    """dQ, dK and dV become one norm. Grouped heads each count their group's dK and dV."""
    logged = {name: reading[name] for name in _KEYS if name in reading}
    if norms := [reading[name] for name in ("dq", "dk", "dv") if name in reading]:
        heads = max(map(len, norms))
        by_head = ([each[head * len(each) // heads] for each in norms] for head in range(heads))
        logged["grad_norm"] = [math.hypot(*own) for own in by_head]
    return logged
