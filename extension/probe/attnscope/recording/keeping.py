"""Which calls have their tensors kept. The probe cannot see a silent fault, only its conditions."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from attnscope.base.fields import Json

Given = TypeVar("Given")
Result = TypeVar("Result")

# Shares of the budget, for whole calls and for cut ones. What comes early in a run must not crowd
# out what comes late, and matters more.
_SHARES = {
    "routine": (0.3, 0.1),
    "score-rise": (0.1, 0.05),
    "failure": (0.2, 0.05),
    "fatal": (0.15, 0.05),
}
_SHARE_BY_REASON = {
    "nonfinite": "failure",
    "raised": "failure",
    "score-rise": "score-rise",
    "fatal": "fatal",
}
FAILURES_OF_A_KIND = 2
_MOST_EXCEPTIONS = 100
# These are kept like any routine call, and cut if need be.
FIRST_LAYOUTS_PER_SITE = 8
# Later ones stop when this much of the routine share is spent. The rest is for sites yet to come.
_LATER_LAYOUTS_SHARE = 2 / 3
# The same for the time in which a script's own kernels are run again, which is 60 seconds in all.
_LATER_LAYOUTS_SECONDS = 20
NOVELTIES_PER_SITE = 12
MASKED_CALLS_PER_SITE = 3
# One batch may happen to have no padding, and so hide a fault in its mask.
MASKS_PER_SITE = 2
SCORE_RISE = 2.0
# Under this, float32 resolves a score to 1.5e-5 and its size cannot matter.
HARMLESS_SCORE = 256.0


@dataclass
class _SiteHistory:
    layouts: set[Hashable] = field(default_factory=set)
    kept: int = 0
    masked_calls: int = 0
    kept_score: float = 0.0


class KeepingPolicy:
    def __init__(self, budget_bytes: float) -> None:
        self._budget = budget_bytes
        # Apart for calls with and without gradients: validation must not use up training's share.
        self._sites: defaultdict[tuple[int, bool], _SiteHistory] = defaultdict(_SiteHistory)
        self._novelties: defaultdict[int, set[Hashable]] = defaultdict(set)
        self._failures: Counter[Hashable] = Counter()
        self._spent: Counter[tuple[str, bool]] = Counter()
        self._granted: Counter[int] = Counter()
        self._later_seconds = 0.0

    def routine_reason(
        self, site: int, has_backward: bool, layout: Hashable, scores: Json, is_masked: bool
    ) -> str | None:
        history = self._sites[site, has_backward]
        if layout not in history.layouts and len(history.layouts) < FIRST_LAYOUTS_PER_SITE:
            reason = "new-layout" if history.layouts else "first-call"
        elif scores["largest"] > max(HARMLESS_SCORE, SCORE_RISE * history.kept_score):
            reason = "score-rise"
        elif is_masked and history.kept < MASKS_PER_SITE:
            reason = "mask"
        else:
            return None
        history.layouts.add(layout)
        history.kept += 1
        history.kept_score = max(history.kept_score, scores["largest"])
        return reason

    def wants_later_layout(self, site: int, has_backward: bool, layout: Hashable) -> bool:
        layouts = self._sites[site, has_backward].layouts
        is_new = layout not in layouts
        layouts.add(layout)
        return is_new and self._later_seconds < _LATER_LAYOUTS_SECONDS

    def timed(self, work: Callable[[Given], Result]) -> Callable[[Given], Result]:
        """Counts its time against later layouts."""

        def run(given: Given) -> Result:
            began = time.perf_counter()
            try:
                return work(given)
            finally:
                self._later_seconds += time.perf_counter() - began

        return run

    def reserve_for_layout(self, site: int, byte_count: int) -> bool:
        """For a layout past a site's first. Every site has an equal part of the room for those."""
        room = self._budget * _SHARES["routine"][False] * _LATER_LAYOUTS_SHARE
        fits = self._spent["routine", False] + byte_count <= room and self._granted[
            site
        ] + byte_count <= room / max(1, len(self._novelties))
        self._granted[site] += byte_count * fits
        return fits

    def is_novel(self, site: int, trait: Hashable) -> bool:
        """Counted apart from shapes, of which a run with varying lengths soon has too many."""
        seen = self._novelties[site]
        is_new = trait not in seen and len(seen) < NOVELTIES_PER_SITE
        if is_new:
            seen.add(trait)
        return is_new

    def wants_masked_rows(self, site: int) -> bool:
        history = self._sites[site, True]
        history.masked_calls += 1
        return history.masked_calls <= MASKED_CALLS_PER_SITE

    def start_over(self, site: int) -> None:
        """Loss scaling spoiled a kept call's gradients, so the site needs another."""
        self._sites.pop((site, True), None)

    def wants_failure(self, kind: Hashable) -> bool:
        self._failures[kind] += 1
        return self._failures[kind] <= FAILURES_OF_A_KIND

    def forget_failures(self) -> None:
        """The one that ends a run is kept, however many came before it."""
        self._failures.clear()
        self._spent["failure", False] = self._spent["fatal", False]

    def forget_failure_counts(self) -> None:
        self._failures.clear()

    def wants_raise(self) -> bool:
        """Under `watch`, whose log is bounded."""
        self._failures["exception"] += 1
        return self._failures["exception"] <= _MOST_EXCEPTIONS

    def fits_budget(self, reason: str, byte_count: int, *, is_cut: bool = False) -> bool:
        share = _SHARE_BY_REASON.get(reason, "routine")
        return self._spent[share, is_cut] + byte_count <= self._budget * _SHARES[share][is_cut]

    def spend(self, reason: str, byte_count: int, *, is_cut: bool = False) -> bool:
        """A cut call falls back on its own share."""
        for as_cut in (False, is_cut):
            if self.fits_budget(reason, byte_count, is_cut=as_cut):
                self._spent[_SHARE_BY_REASON.get(reason, "routine"), as_cut] += byte_count
                return True
        return False
