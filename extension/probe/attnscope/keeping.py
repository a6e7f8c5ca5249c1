"""Which calls have their tensors kept. The probe cannot see a silent fault, only its conditions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from attnscope.log import Json

# Routine calls and failures have a budget each, so that the first never crowd out the second.
BUDGET_BYTES = 2 * 2**30
FAILURES = {"nonfinite", "raised"}
FAILURES_OF_A_KIND = 2
LAYOUTS_PER_SITE = 8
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
    def __init__(self) -> None:
        # Apart for calls with and without gradients: validation must not use up training's share.
        self._sites: defaultdict[tuple[int, bool], _SiteHistory] = defaultdict(_SiteHistory)
        self._novelties: defaultdict[int, set[Hashable]] = defaultdict(set)
        self._failures: Counter[Hashable] = Counter()
        self._spent: Counter[bool] = Counter()

    def routine_reason(
        self, site: int, has_backward: bool, layout: Hashable, scores: Json, is_masked: bool
    ) -> str | None:
        history = self._sites[site, has_backward]
        if layout not in history.layouts and len(history.layouts) < LAYOUTS_PER_SITE:
            reason = "new-layout" if history.layouts else "first-call"
            history.layouts.add(layout)
        elif scores["largest"] > max(HARMLESS_SCORE, SCORE_RISE * history.kept_score):
            reason = "score-rise"
        elif is_masked and history.kept < MASKS_PER_SITE:
            reason = "mask"
        else:
            return None
        history.kept += 1
        history.kept_score = max(history.kept_score, scores["largest"])
        return reason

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

    def spend(self, reason: str, byte_count: int) -> bool:
        is_failure = reason in FAILURES
        if self._spent[is_failure] + byte_count > BUDGET_BYTES:
            return False
        self._spent[is_failure] += byte_count
        return True
