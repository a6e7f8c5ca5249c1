"""A call's tensors in the script's own axis order, with the views behind them, and no values."""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.following.trails import Placement, Trail
from attnscope.log import Json, present
from attnscope.recorder import Recorder
from attnscope.request import Arrange
from attnscope.tensors import extent_of

_MOST_BLOCKS = 65535
_LAST_AXES = {"mask": ("query", "key")}


class _Traced(NamedTuple):
    name: str
    trail: Trail
    arrange: Arrange | None


class LayoutRecord:
    """Gathers for every call, since that is cheap, and writes once the call is wanted."""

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

    def add(self, name: str, trail: Trail, arrange: Arrange | None = None) -> None:
        self._tensors.append(_Traced(name, trail, arrange))

    def note(self, **facts: object) -> None:
        self._facts.update((name, fact) for name, fact in facts.items() if fact)

    def write(self) -> None:
        """What has come since it was last written."""
        if not (self._tensors or self._facts):
            return
        if self._id is None:
            self._id = next(self._recorder.layout_ids)
        tensors = [
            present(
                {
                    "name": name,
                    "axes": _axes(name, trail[-1].placement, arrange),
                    "steps": _steps(trail),
                }
            )
            for name, trail, arrange in self._tensors
        ]
        facts, self._facts, self._tensors = self._facts, {}, []
        self._recorder.log.write("layout", id=self._id, **self._identity, tensors=tensors, **facts)


def _steps(trail: Trail) -> list[Json]:
    return [step.describe() for step in trail]


def _axes(name: str, placement: Placement, arrange: Arrange | None) -> list[str] | None:
    """Follows strides that are all different through the views that arrange the tensor."""
    shape = placement.shape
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
    # An axis that was added in front repeats no mark but, at most, a later one's.
    by_mark = dict(zip(arranged, names))
    return [by_mark.get(mark, "part") for mark in marks]


def pattern_of(shape: Sequence[int], strides: Sequence[int]) -> Hashable:
    """The axes' order in memory, and whether they fill it. It is the same at any size."""
    axes = sorted(
        (step, size, at) for at, (size, step) in enumerate(zip(shape, strides)) if size > 1
    )
    is_dense = extent_of(shape, strides) == math.prod(shape)
    return tuple((at, step == 0) for step, _, at in axes), is_dense


def limits_passed(tensors: Iterable[Tensor]) -> frozenset[str]:
    """The sizes of arranged inputs at which a kernel's grid or a 32-bit index may overflow."""
    passed: set[str] = set()
    for tensor in tensors:
        leading = tensor.shape[:-2]
        limits = {
            "axis": max(leading, default=0) > _MOST_BLOCKS,
            "heads": math.prod(leading) > _MOST_BLOCKS,
            "index": extent_of(tensor.shape, tensor.stride()) > 2**31,
        }
        passed.update(name for name, is_passed in limits.items() if is_passed)
    return frozenset(passed)


def describe_environment(device: torch.device) -> Json:
    """What the backends' rules depend on."""
    gpu = None
    if device.type == "cuda":
        found = torch.cuda.get_device_properties(device)
        is_amd = torch.version.hip is not None
        target = found.gcnArchName.partition(":")[0] if is_amd else f"sm_{found.major}{found.minor}"
        gpu = {"name": found.name, "target": target}
    versions = {
        key: getattr(sys.modules.get(module), "__version__", None)
        for key, module in (("flashAttn", "flash_attn"), ("xformers", "xformers"))
    }
    return present({**versions, "gpu": gpu})
