"""The `cu_seqlens` and `max_seqlen` among a kernel's arguments."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.experiments.kernel.kernel import Kernel
from attnscope.tensors.access import is_plain
from attnscope.tensors.nested import JaggedItems, condition_of
from attnscope.tracing.view_history import ViewHistories

_OFFSETS = re.compile(r"cu_?(seq|len)|cum_?seq|seqstart")
# Such names may also mean positions, so they count only once they cover the tokens exactly.
_PERHAPS_OFFSETS = re.compile(r"offsets|bound|start|ptr|^cum?(_|$)")
_LONGEST = re.compile(r"^(\w+_)?max_?(seq_?len|len|length|s|q|k|kv)(_\w+)?$")
_SIDES = {"q": re.compile(r"(^|_)(q|query)(_|$)"), "k": re.compile(r"(^|_)(k|kv|key)(_|$)")}
_CONVERSIONS = {"to", "int", "long", "type", "cuda", "cpu", "contiguous", "clone", "pin_memory"}


class Offsets(NamedTuple):
    argument: str
    longest_argument: str | None
    packing: Json
    location: Json | None

    @property
    def condition(self) -> tuple[str, ...]:
        return condition_of(self.packing)

    def misses_gradients(self, gradients: dict[str, Tensor]) -> bool:
        """Whether the loss depends on uncovered queries that get no gradient."""
        starts, sizes = self.packing["starts"], self.packing["sizes"]
        if "dq" not in gradients:
            return False
        parts = (slice(starts[0]), slice(starts[-1] + sizes[-1], None))
        incoming, dq = gradients["gradOut"], gradients["dq"]
        return any(incoming[..., p, :].any() and not dq[..., p, :].any() for p in parts)

    def describe(self) -> Json:
        return present({"name": self.argument, "packing": self.packing, "location": self.location})


def _for_side(names: list[str], side: str) -> str | None:
    other = _SIDES["k" if side == "q" else "q"]
    own = (name for name in names if _SIDES[side].search(name.lower()))
    return next(own, None) or next((name for name in names if not other.search(name.lower())), None)


def _as_offsets(value: Any) -> Tensor | None:
    if isinstance(value, (list, tuple)) and all(type(each) is int for each in value):
        value = torch.tensor(value, dtype=torch.int64, device="cpu")
    is_index = is_plain(value) and value.dtype in (torch.int32, torch.int64)
    return value if is_index and value.dim() == 1 and len(value) > 1 else None


def _is_limit(value: Any) -> bool:
    """Kernels take 0 or -1 to mean that they should compute it."""
    is_scalar = is_plain(value) and value.dim() == 0 and not value.is_floating_point()
    return (type(value) is int or is_scalar) and int(value) > 0


def _likely_token_axis(q: Tensor) -> int | None:
    """Packed tensors are (token, head, dim), or one sample with more tokens than heads."""
    if q.dim() == 4:
        return 1 if q.size(1) >= q.size(2) else 2
    return 0 if q.dim() == 3 else None


def reach_outside(offsets: dict[str, Offsets]) -> bool:
    """Whether offsets point outside the tensors. A rerun would then corrupt memory again."""
    return any("outside" in each.condition for each in offsets.values())


class OffsetFinder:
    def __init__(self, view_histories: ViewHistories) -> None:
        self._trails = view_histories
        self._proven: set[tuple[type, str]] = set()

    def find(
        self, function: type, kernel: Kernel, given: dict[str, Any], token_axis: int | None
    ) -> dict[str, Offsets]:
        """By side, q or k. With no `token_axis`, it is guessed."""
        q = kernel.given("q")
        axis = _likely_token_axis(q) if token_axis is None else token_axis
        if axis is None or (axis > 0 and q.size(0) > 1 and q.dim() > 3):
            return {}
        listed = {
            n: t for n, value in kernel.named.items() if (t := _as_offsets(value)) is not None
        }
        for name, offsets in listed.items():
            is_candidate = _PERHAPS_OFFSETS.search(name.lower()) or _OFFSETS.search(name.lower())
            if is_candidate and _covers(offsets, q.size(axis)):
                self._proven.add((function, name))
        names = [n for n in listed if _OFFSETS.search(n.lower()) or (function, n) in self._proven]
        names.sort(key=lambda name: (function, name) not in self._proven)
        limits = [n for n, v in kernel.named.items() if _LONGEST.match(n.lower()) and _is_limit(v)]
        found = {}
        for side in "qk":
            if argument := _for_side(names, side):
                limit = _for_side(limits, side)
                rows, longest = (
                    kernel.given(side).size(axis),
                    int(kernel.named[limit]) if limit else None,
                )
                items = JaggedItems(listed[argument], None, rows, longest, "cu_seqlens")
                made_at = self._made_at(given[argument])
                found[side] = Offsets(argument, limit, items.describe(), made_at)
        return found

    def _made_at(self, value: object) -> Json | None:
        history = self._trails.of(value) if isinstance(value, Tensor) else ()
        steps = (step for step in reversed(history) if step.operation not in _CONVERSIONS)
        return describe_line(next((step.line for step in steps), None))


def _covers(offsets: Tensor, rows: int) -> bool:
    return bool(offsets[0] == 0 and offsets[-1] == rows and (offsets.diff() >= 0).all())
