"""Finds the innermost function that holds the right mask, and calls the attention without it."""

from __future__ import annotations

import sys

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.base.frames import outward
from attnscope.base.locations import describe_line, is_user_frame
from attnscope.experiments.model.leaks.trials import Trial, numbers
from attnscope.experiments.model.rerun.rerun import call_model
from attnscope.experiments.model.rerun.trace import Node, Trace
from attnscope.tensors.access import is_plain

_HIDING = -1e3


def find_unused_mask(trial: Trial, trace: Trace, attention: Node) -> Json | None:
    """Call it during the attention's operation, while its callers are on the stack."""
    for frame in outward(sys._getframe()):
        if frame.f_code is call_model.__code__:
            break
        for name, value in frame.f_locals.items() if is_user_frame(frame) else ():
            if is_plain(value) and _hides_forbidden_keys(value, trial):
                uses = (
                    each
                    for each in attention.ancestors()
                    if each.place.module == attention.place.module
                )
                made_by = trace.producers.get(value)
                readers = [
                    each
                    for each in uses
                    if id(value) in each.argument_ids or (made_by and made_by in each.parents)
                ]
                first = min(readers, key=lambda each: each.index, default=None)
                line = first.place.line if first else (frame.f_code.co_filename, frame.f_lineno)
                return {"name": name, "isRead": first is not None, "location": describe_line(line)}
    return None


def _hides_forbidden_keys(mask: Tensor, trial: Trial) -> bool:
    alignment, forbids = trial.alignment, trial.forbids
    if (
        forbids is None
        or mask.ndim < 2
        or mask.size(-1) != alignment.positions
        or mask.is_complex()
    ):
        return False
    if mask.is_floating_point() and mask.min() < _HIDING:
        marked = mask < _HIDING
    elif ((mask == 0) | (mask == 1)).all():
        marked = mask == 0
    else:
        return False
    is_by_sample = mask.ndim == 2 and trial.kind == "padding"
    marked = (
        marked[:, None]
        if is_by_sample
        else marked[None]
        if mask.ndim == 2
        else marked.flatten(1, -2)[:, : mask.size(-2)]
    )
    if len(marked) not in (1, alignment.samples):
        return False
    # The last query is enough for padding, and sees the most.
    rows = (
        numbers(marked.size(1))[-1:]
        if trial.kind == "padding"
        else numbers(min(marked.size(1), 64))
    )
    marked, forbidden = torch.broadcast_tensors(
        marked[:, rows.to(mask.device)].cpu(), forbids(rows, numbers(alignment.positions))
    )
    return bool(forbidden.any()) and any(
        bool(each[forbidden].all() and not each.all()) for each in (marked, ~marked)
    )
