"""Compares the `attn_mask` that a replacement of SDPA was given with the mask that it applies."""

from __future__ import annotations

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.scores import HIDING_BIAS


def first_unmasked(given: object, measured: Tensor | None) -> Json | None:
    """A query and key that `given` hides and `measured` does not. None hides nothing."""
    if not isinstance(given, Tensor) or given.dim() < 2:
        return None
    wanted = _visible(given)
    # Kernels differ on a query that sees no key.
    wrong = ~wanted & wanted.any(-1, keepdim=True)
    if measured is not None:
        sizes = zip(reversed(wrong.shape), reversed(measured.shape))
        if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in sizes):
            return None
        wrong = wrong & _visible(measured)
    if not wrong.any():
        return None
    query, key = wrong.reshape(-1, *wrong.shape[-2:]).any(0).nonzero()[0].tolist()
    return {"query": query, "key": key}


def _visible(mask: Tensor) -> Tensor:
    return mask if mask.dtype == torch.bool else mask > HIDING_BIAS
