"""A call that failed is run again with one thing changed, to see whether that was the cause."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.base.locations import describe_exception
from attnscope.experiments.runner import Experiment

# A trial on the math backend holds every score several times over.
MAX_SCORES = 2**24


# What a reader offers as its call's `retry`.
RETRY = Experiment("retry", runs_script_code=False, expected_errors=())


def attempt(change: str, work: Callable[[], Json]) -> Json:
    try:
        with torch.enable_grad():
            return {"change": change, **work()}
    except Exception as error:  # the call's own
        return {"change": change, "raised": describe_exception(error)["message"]}


def gradients_of(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], *, create_graph: bool = False
) -> list[Tensor]:
    """The gradients of a loss that weighs each element differently, with no random numbers."""
    total = torch.stack([each.float().sin().sum() for each in outputs]).sum()
    return list(torch.autograd.grad(total, inputs, create_graph=create_graph))
