"""Evidence that a sample is several documents, packed end to end."""

from __future__ import annotations

import re
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.experiments.model.intent.evidence import Evidence
from attnscope.experiments.model.intent.padding import per_token
from attnscope.experiments.model.observed.alignment import Alignment
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass, Seen, are_equal

POSITION_IDS = re.compile(r"(^|\.)(input_|cache_)?pos(itions?)?(_ids)?$")
_OFFSETS = re.compile(r"cu_seq_?lens")
_DOCUMENT_IDS = re.compile(r"doc(ument)?s?(_ids?|_idx)?$|seq(uence)?_(idx|ids?)$")


class Documents(NamedTuple):
    # (samples, positions), on the CPU: 0 for a sample's first document, and so on.
    numbers: Tensor
    evidence: Evidence


def find_documents(
    forward: ForwardPass, alignment: Alignment, comments: Comments
) -> Documents | None:
    if not alignment.is_per_token:
        return None
    if (stated := comments.expected.get("separator")) and alignment.stream.vocabulary:
        # The separator itself may belong to either side.
        is_separator = alignment.tokens[..., 0].cpu() == stated.value
        numbers = is_separator.cumsum(1).masked_fill(is_separator, -1)
        if numbers.max() > 0:
            return Documents(numbers, Evidence("comment", stated.line))
    for seen in forward.discrete:
        is_integer = seen.values.dtype in (torch.int32, torch.int64)
        if is_integer and not are_equal(seen.values, alignment.stream.values):
            for kind, starts_in in _STARTS.items():
                starts = starts_in(seen, alignment)
                if starts is not None and starts[:, 1:].any():
                    starts[:, 0] = False
                    if kind == "position-ids" and _are_segments(starts, forward, alignment):
                        return None
                    return Documents(starts.cumsum(1), Evidence(kind, seen.line, seen.name))
    return None


def _are_segments(starts: Tensor, forward: ForwardPass, alignment: Alignment) -> bool:
    """Parts with embeddings of their own, as a sentence and its translation, belong together."""
    ids = (
        per_token(Seen(each.values, None, None), alignment)
        for each in forward.streams
        if each.vocabulary
    )
    return any(
        each is not None and torch.equal(each.diff(dim=1) != 0, starts[:, 1:]) for each in ids
    )


def _by_position_ids(seen: Seen, alignment: Alignment) -> Tensor | None:
    values = per_token(seen, alignment)
    if values is None or "pos" not in (seen.name or "pos").lower():
        return None
    goes_on = values.diff(dim=1) == 1
    starts = torch.zeros_like(values, dtype=torch.bool)
    # A run of two or more that follows another. Padding repeats one position, and is no run.
    starts[:, 1:-1] = ~goes_on[:, :-1] & goes_on[:, 1:] & (goes_on.cumsum(1)[:, :-1] > 0)
    if not starts.any() or goes_on.float().mean() < 0.5 or (values[starts] != values.min()).any():
        return None
    # The columns of an image restart too, but at even intervals.
    lengths = torch.cat([row.cumsum(0).bincount() for row in starts])
    return starts if lengths.min() < lengths.max() or POSITION_IDS.search(seen.name or "") else None


def _by_offsets(seen: Seen, alignment: Alignment) -> Tensor | None:
    offsets, starts = seen.values.cpu().long(), alignment.flags()
    if not _OFFSETS.search(seen.name or "") or offsets.ndim != 1 or len(offsets) < 2:
        return None
    if offsets[-1] != starts.numel() or offsets.min() < 0:
        return None
    starts.view(-1)[offsets[offsets < starts.numel()]] = True
    return starts


def _by_document_ids(seen: Seen, alignment: Alignment) -> Tensor | None:
    values = per_token(seen, alignment)
    if values is None or not _DOCUMENT_IDS.search(seen.name or ""):
        return None
    starts = values.diff(dim=1, prepend=values[:, :1]) != 0
    # Token ids are sometimes given such a name. A document's id is one unbroken run.
    runs = starts.sum(1) + 1
    is_unbroken = all(len(row.unique()) == count for row, count in zip(values, runs))
    return starts if is_unbroken and runs.max() <= alignment.positions / 2 else None


_STARTS = {
    "position-ids": _by_position_ids,
    "offsets": _by_offsets,
    "document-ids": _by_document_ids,
}
