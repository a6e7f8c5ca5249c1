"""An attention call, however it was written, in (..., sequence, dim) order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.graph import Edge
from attnscope.locations import Line
from attnscope.log import Json
from attnscope.nested import is_nested, packed
from attnscope.storage import SAFETENSORS_DTYPES
from attnscope.tensors import is_plain

Arrange = Callable[[Tensor], Tensor]

GRADIENT_ROLES = {"q": "dq", "k": "dk", "v": "dv", "mask": "dbias"}


def as_it_is(tensor: Tensor) -> Tensor:
    return tensor


class Unreadable(Exception):
    """Attention that cannot be recorded. The argument is the reason's name in the capture."""


class Source(NamedTuple):
    """One of the script's tensors. The same views arrange it and its gradient."""

    tensor: Tensor
    views: dict[str, Arrange]
    # Where its gradient leaves the call, if that is in an earlier operation than the last.
    exit: Edge | None = None


@dataclass
class Recovered:
    """What is too costly to find out for every call, and is found for those that are kept."""

    tensors: dict[str, Tensor]
    facts: Json = field(default_factory=dict)


class Backward(NamedTuple):
    """A kernel's backward pass, once it has ended."""

    # Arranged.
    gradients: dict[str, Tensor]
    # grad_output as the kernel got it.
    incoming: Tensor
    out_strides: Sequence[int]
    # It raised, or made a NaN or Inf.
    has_failed: bool
    allocates_empty: bool


class Examined(NamedTuple):
    slopes: Json | None = None
    trials: list[Json] | None = None


Examine = Callable[[Backward], Examined]


class StandIn(NamedTuple):
    site: int
    inputs: dict[str, Tensor]
    scale: float
    causal: bool
    # Whether these arguments say all that the call did.
    is_faithful: bool


@dataclass
class Request:
    kind: str
    name: str
    sources: list[Source]
    scale: float
    causal: bool = False
    dropout: float = 0.0
    grouped: bool = False
    arrange_out: Arrange = as_it_is
    # In place of a source's, where the reader had to build the mask.
    mask: Tensor | None = None
    autocast_dtype: torch.dtype | None = None
    facts: Json = field(default_factory=dict)
    line: Line | None = None
    # Given the backend's name. Neither may hold the script's autograd graph.
    recover: Callable[[str | None], Recovered | None] | None = None
    examine: Examine | None = None
    # Facts that the rest of the forward pass may still change.
    late_facts: Callable[[], Json] = dict
    # Other tensors that backward reads.
    saved: list[Tensor] = field(default_factory=list)
    # A kernel's tensors besides q, k and v, and its cu_seqlens by side.
    others: dict[str, Tensor] = field(default_factory=dict)
    offsets: dict[str, Json] = field(default_factory=dict)
    # A call is kept if this is new at its site.
    novelty: Hashable = ()
    # Changes that have been tried, and those to try if the call raises.
    trials: list[Json] = field(default_factory=list)
    retry: Callable[[], list[Json]] | None = None
    grad_enabled: bool = field(default_factory=torch.is_grad_enabled)

    def source_of(self, role: str) -> Source | None:
        return next((source for source in self.sources if role in source.views), None)

    @property
    def differentiated(self) -> list[Source]:
        return [each for each in self.sources if self.grad_enabled and each.tensor.requires_grad]

    @property
    def learned(self) -> list[str]:
        """Backends ask whether a mask requires a gradient even under no_grad."""
        roles = (role for each in self.sources if each.tensor.requires_grad for role in each.views)
        return [role for role in roles if self.grad_enabled or role == "mask"]

    def kernel_inputs(self) -> dict[str, Tensor]:
        """The probe sees tensors before autocast does, so it applies the same cast."""
        inputs = {
            role: arrange(self._cast(packed(source.tensor)))
            for source in self.sources
            for role, arrange in source.views.items()
        }
        ordered = {role: inputs[role] for role in ("q", "k", "v", "mask") if role in inputs}
        return ordered if self.mask is None else {**ordered, "mask": self.mask}

    def _cast(self, tensor: Tensor) -> Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(self.autocast_dtype) if self.autocast_dtype and eligible else tensor


def sources_of(tensors: dict[str, Tensor], arrange: Arrange = as_it_is) -> list[Source]:
    return [
        Source(tensor, {role: as_it_is if role == "mask" else arrange})
        for role, tensor in tensors.items()
    ]


def require_readable(tensors: dict[str, Tensor]) -> None:
    if any(map(is_nested, tensors.values())):
        raise Unreadable("nested")
    if not all(is_plain(t) and t.dtype in SAFETENSORS_DTYPES for t in tensors.values()):
        raise Unreadable("tensor-type")
    if any(t.numel() == 0 or (t.dim() < 2 and role != "mask") for role, t in tensors.items()):
        raise Unreadable("empty")


def autocast_dtype_for(tensor: Tensor) -> torch.dtype | None:
    device = tensor.device.type
    casts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if casts else None


def scale_or_default(scale: float | None, q: Tensor) -> float:
    return 1 / math.sqrt(packed(q).size(-1)) if scale is None else float(scale)
