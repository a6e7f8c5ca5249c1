"""Decides which calls have their tensors stored, within the disk budget."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from attnscope.base.fields import Json

Given = TypeVar("Given")
Result = TypeVar("Result")

# Shares of the budget, for whole calls and for cut ones. They are separate, so that early
# routine calls cannot use up the room for a later failure.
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
_MAX_EXCEPTIONS = 100
# A site's first layouts are always kept, cut down if necessary.
FIRST_LAYOUTS_PER_SITE = 8
# Later layouts may use this much of the routine share. The rest is for new sites.
_LATER_LAYOUTS_SHARE = 2 / 3
# Later layouts may use this much of the 60 seconds in which kernels are run again.
_LATER_LAYOUTS_SECONDS = 20
_STEPS_SHARE = 1 / 2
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
        # Separate for calls with and without gradients, so that validation does not use training's.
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
        """Reserves room for a later layout, if there is any. Each site gets an equal part."""
        room = self._budget * _SHARES["routine"][False] * _LATER_LAYOUTS_SHARE
        fits = self._spent["routine", False] + byte_count <= room and self._granted[
            site
        ] + byte_count <= room / max(1, len(self._novelties))
        self._granted[site] += byte_count * fits
        return fits

    def is_novel(self, site: int, trait: Hashable) -> bool:
        """Counted separately from shapes, of which a run with varying lengths has very many."""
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
        """A kept call's gradients overflowed under loss scaling, so the site needs another call."""
        self._sites.pop((site, True), None)

    def wants_failure(self, kind: Hashable) -> bool:
        self._failures[kind] += 1
        return self._failures[kind] <= FAILURES_OF_A_KIND

    def forget_failures(self) -> None:
        """Makes room for the failure that ends the run, however many came before it."""
        self._failures.clear()
        self._spent["failure", False] = self._spent["fatal", False]

    def forget_failure_counts(self) -> None:
        self._failures.clear()

    def wants_raise(self) -> bool:
        """Limits the exceptions that light steps log."""
        self._failures["exception"] += 1
        return self._failures["exception"] <= _MAX_EXCEPTIONS

    def spend_on_steps(self, byte_count: int) -> bool:
        """For q and k before their norms and rotary positions, which must leave room for calls."""
        room = self._budget * _SHARES["routine"][False] * _STEPS_SHARE
        return self._spent["routine", False] + byte_count <= room and self.spend("", byte_count)

    def fits_budget(self, reason: str, byte_count: int, *, is_cut: bool = False) -> bool:
        share = _SHARE_BY_REASON.get(reason, "routine")
        return self._spent[share, is_cut] + byte_count <= self._budget * _SHARES[share][is_cut]

    def spend(self, reason: str, byte_count: int, *, is_cut: bool = False) -> bool:
        """A cut call that does not fit the share for whole calls uses the share for cut ones."""
        for as_cut in (False, is_cut):
            if self.fits_budget(reason, byte_count, is_cut=as_cut):
                self._spent[_SHARE_BY_REASON.get(reason, "routine"), as_cut] += byte_count
                return True
        return False
