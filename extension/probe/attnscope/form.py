"""A call as it was made, apart from the script's autograd graph."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.log import Json
from attnscope.request import Recovered, Request
from attnscope.scores import measure_scores


class Form(NamedTuple):
    # Of its `call` event.
    facts: Json
    inputs: dict[str, Tensor]
    recover: Callable[[str | None], Recovered | None] | None = None

    @property
    def is_top_left(self) -> bool:
        return self.facts["causal"] and "variant" not in self.facts

    def scores(self) -> Json | None:
        q, k, mask = self.inputs["q"], self.inputs["k"], self.inputs.get("mask")
        # Shapes that disagree are for the real call to refuse, in PyTorch's words.
        with suppress(RuntimeError, IndexError):
            return measure_scores(q, k, mask, self.facts["scale"], self.is_top_left)
        return None


def form_of(request: Request) -> Form:
    facts = {
        "scale": request.scale,
        "causal": request.causal,
        "dropout": request.dropout,
        "grouped": request.grouped,
        "kind": request.kind,
        "learned": request.learned,
        **request.facts,
    }
    inputs = {role: tensor.detach() for role, tensor in request.kernel_inputs().items()}
    return Form(facts, inputs, request.recover)


def circumstances(device: torch.device) -> Json:
    return {
        "device": str(device),
        "deterministic": torch.are_deterministic_algorithms_enabled() or None,
        "reducedMatmul": _reduces_float32_matmul(),
    }


def _reduces_float32_matmul() -> bool:
    """Whether float32 products may run in TensorFloat-32 or bfloat16."""
    try:
        return torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # set per backend, through the newer API
        return True
