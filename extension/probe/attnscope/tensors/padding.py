"""Reduces a model's raw input to where it looks padded, which is all that the mask rules need."""

from __future__ import annotations

import torch
from torch import Tensor

# The padding value, and one other repeated value that may be mistaken for it.
_MAX_FILLERS = 2
# A value that is more common than this among the other tokens is not padding.
_MAX_INSIDE = 0.05


def only_padding(tokens: Tensor) -> Tensor:
    """Gives each token a unique number, except that padding at either end shares one."""
    first, last = tokens[:, :1], tokens[:, -1:]
    leading = (tokens == first).cumprod(1).bool()
    trailing = (tokens == last).flip(1).cumprod(1).flip(1).bool()
    at_an_end = leading | trailing
    repeats: dict[float, int] = {}
    for end, run in ((first, leading), (last, trailing)):
        for value, length in zip(end.flatten().tolist(), run.sum(1).tolist()):
            if length > 1:
                repeats[value] = repeats.get(value, 0) + length - 1
    places = torch.arange(tokens.numel(), dtype=tokens.dtype, device=tokens.device).view_as(tokens)
    fillers = sorted(repeats, key=lambda value: -repeats[value])[:_MAX_FILLERS]
    for number, filler in enumerate(fillers, 1):
        is_filler = tokens == filler
        runs = is_filler & at_an_end
        if (is_filler & ~runs).sum() <= _MAX_INSIDE * (~runs).sum():
            places[runs] = -number
    return places
