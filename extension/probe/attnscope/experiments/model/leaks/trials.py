"""For each kind of leak: which tokens are changed, and which predictions must stay the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.experiments.model.intent.documents import Documents
from attnscope.experiments.model.intent.evidence import Evidence
from attnscope.experiments.model.intent.order import Order
from attnscope.experiments.model.intent.padding import Padding
from attnscope.experiments.model.observed.alignment import Alignment
from attnscope.experiments.model.rerun.changes import Tokens


class Trial(NamedTuple):
    kind: str
    evidence: Evidence | None
    alignment: Alignment
    changed: Tensor
    # (samples, rows).
    protected: Tensor
    # Given rows and positions: (samples, rows, positions), true where the row must not see it.
    forbids: Callable[[Tensor, Tensor], Tensor] | None = None
    other_streams: tuple[Tokens, ...] = ()

    @property
    def tokens(self) -> list[Tokens]:
        own = Tokens(self.alignment.stream, self.alignment.inputs, self.changed)
        return [own, *self.other_streams]


def numbers(count: int) -> Tensor:
    return torch.arange(count, device="cpu")


def sample_trial(alignment: Alignment, others: list[Alignment], evidence: Evidence | None) -> Trial:
    # This order has no period, so that a leak between samples at any distance is likely to show.
    is_changed = torch.tensor(
        [bin(at).count("1") % 2 == 0 for at in range(alignment.samples)], device="cpu"
    )[:, None]
    more = tuple(Tokens(each.stream, each.inputs, each.flags() | is_changed) for each in others)
    changed, protected = alignment.flags() | is_changed, alignment.scored & ~is_changed
    return Trial("sample", evidence, alignment, changed, protected, other_streams=more)


def future_trials(order: Order) -> list[Trial]:
    """Early cuts show a leak best, since a query has few keys there. Later ones cover the rest."""
    alignment, shift, evidence = order
    rows, positions = numbers(alignment.rows), numbers(alignment.positions)
    can_end = alignment.scored & (rows + shift < alignment.positions) & (rows + shift >= 0)

    def forbids(rows: Tensor, positions: Tensor) -> Tensor:
        return (positions >= rows[:, None] + shift).expand(alignment.samples, -1, -1)

    trials = []
    for is_late in (False, True):
        last = torch.full((alignment.samples, 1), alignment.rows, device="cpu")
        for sample, allowed in enumerate(can_end):
            if len(choices := rows[allowed]) > 0:
                # The two cuts differ in parity, so both cannot lie on the edge of a block.
                late = (len(choices) * (2 + sample % 4) // 6) | 1
                last[sample] = choices[
                    min(late if is_late else 2 + sample % 3 * 2, len(choices) - 1)
                ]
        protected = alignment.scored & (rows <= last) & (last < alignment.rows)
        changed = (positions >= last + shift) & (last < alignment.rows)
        trials.append(Trial("future", evidence, alignment, changed, protected, forbids))
    return trials


def padding_trial(alignment: Alignment, padding: Padding) -> Trial:
    flags, scored = padding.flags, alignment.scored
    if alignment.is_per_token:
        real = scored & ~flags[:, : alignment.rows]
        # If only padded rows are read, as a last token may be, they stand for the real ones.
        protected = real.where(real.any(1, keepdim=True), scored)
    else:
        # The rows may be a shorter sequence, which is padded at the same end.
        is_left = bool(flags[:, 0].any())
        ordered = scored.flip(1) if is_left else scored
        first = ordered & (ordered.cumsum(1) == 1)
        protected = first.flip(1) if is_left else first

    def forbids(rows: Tensor, positions: Tensor) -> Tensor:
        return flags[:, None, positions].expand(-1, len(rows), -1)

    return Trial("padding", padding.evidence, alignment, flags, protected, forbids)


def document_trial(alignment: Alignment, documents: Documents) -> Trial:
    of = documents.numbers
    changed = (of % 2 == 0) & (of >= 0)
    protected = alignment.scored & ((of % 2 == 1) & (of >= 0))[:, : alignment.rows]

    def forbids(rows: Tensor, positions: Tensor) -> Tensor:
        return of[:, rows, None] != of[:, None, positions]

    return Trial("document", documents.evidence, alignment, changed, protected, forbids)
