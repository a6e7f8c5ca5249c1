"""Reduces a model's raw input to where it looks padded, which is all that the mask rules need."""

from __future__ import annotations

import torch
from torch import Tensor

# Padding, and one other run that the rules may have to tell it from.
_MOST_FILLERS = 2
# A value that is more common among the real tokens is just a token.
_MOST_INSIDE = 0.05


def only_padding(tokens: Tensor) -> Tensor:
    """Numbers each (sample, key) by its place. A run of filler at either end gets one number."""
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
    fillers = sorted(repeats, key=lambda value: -repeats[value])[:_MOST_FILLERS]
    for number, filler in enumerate(fillers, 1):
        is_filler = tokens == filler
        runs = is_filler & at_an_end
        if (is_filler & ~runs).sum() <= _MOST_INSIDE * (~runs).sum():
            places[runs] = -number
    return places
