"""A call's tensors in the script's own axis order, with the views behind them, and no values."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from attnscope.base.fields import Json, present
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import Arrange
from attnscope.tracing.view_history import Geometry, ViewHistory

_LAST_AXES = {"mask": ("query", "key")}


class _Traced(NamedTuple):
    name: str
    history: ViewHistory
    arrange: Arrange | None


class LayoutRecord:
    """Collected for every call, since that is cheap, but written only if the call is kept."""

    def __init__(self, recorder: Recorder, site: int, call: int | None) -> None:
        self._recorder = recorder
        self.site = site
        self._identity = {"site": site, "call": call, "step": recorder.steps.current}
        self._id: int | None = None
        self._tensors: list[_Traced] = []
        self._facts: Json = {}

    @property
    def is_written(self) -> bool:
        return self._id is not None

    def add(self, name: str, history: ViewHistory, arrange: Arrange | None = None) -> None:
        self._tensors.append(_Traced(name, history, arrange))

    def note(self, **facts: object) -> None:
        self._facts.update((name, fact) for name, fact in facts.items() if fact)

    def write(self) -> None:
        """Writes what was added since the last write."""
        if not (self._tensors or self._facts):
            return
        if self._id is None:
            self._id = next(self._recorder.layout_ids)
        tensors = [
            present(
                {
                    "name": name,
                    "axes": _axes(name, history[-1].geometry, arrange),
                    "steps": _steps(history),
                }
            )
            for name, history, arrange in self._tensors
        ]
        facts, self._facts, self._tensors = self._facts, {}, []
        self._recorder.log.write("layout", id=self._id, **self._identity, tensors=tensors, **facts)


def _steps(history: ViewHistory) -> list[Json]:
    return [step.describe() for step in history]


def _axes(name: str, geometry: Geometry, arrange: Arrange | None) -> list[str] | None:
    """Names each axis, by arranging a meta tensor whose strides are all different."""
    shape = geometry.shape
    if arrange is None:
        return None
    marks = [math.prod(size + 1 for size in shape[at + 1 :]) for at in range(len(shape))]
    try:
        arranged = arrange(torch.empty_strided(shape, marks, device="meta")).stride()
    except (RuntimeError, ValueError):
        return None
    leading = ["sample"] * (len(arranged) - 2)
    if len(leading) > 1:
        leading[-1] = "head"
    names = [*leading, *_LAST_AXES.get(name, ("token", "dim"))][-len(arranged) :]
    # An inserted axis can repeat only the stride of a later axis, which then overrides it.
    by_mark = dict(zip(arranged, names))
    return [by_mark.get(mark, "part") for mark in marks]
