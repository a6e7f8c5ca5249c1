"""A call that failed is run again with one thing changed, to see whether that was the cause."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from attnscope.locations import describe_exception
from attnscope.log import Json

# A trial on the math backend holds every score several times over.
MOST_SCORES = 2**24


def attempt(change: str, work: Callable[[], Json]) -> Json:
    try:
        with torch.enable_grad():
            return {"change": change, **work()}
    except Exception as error:  # the call's own
        return {"change": change, "raised": describe_exception(error)["message"]}


def differentiate(
    output: Tensor, inputs: Sequence[Tensor], incoming: Tensor | None = None, **options: bool
) -> list[Tensor]:
    # The patched torch.autograd.grad would count this as one of the script's passes.
    grad = getattr(torch.autograd.grad, "__wrapped__", torch.autograd.grad)
    return list(grad(output, inputs, incoming, **options))


def gradients_of(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], **options: bool
) -> list[Tensor]:
    """Of a loss that weighs every element differently, and draws no random number."""
    total = torch.stack([each.float().sin().sum() for each in outputs]).sum()
    return differentiate(total, inputs, None, **options)
