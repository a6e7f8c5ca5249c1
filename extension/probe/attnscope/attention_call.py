"""What a reader makes of a call: views of its tensors in (..., sequence, dim) order, and facts."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.base.locations import Line
from attnscope.tensors.access import SAFETENSORS_DTYPES, Arrange, as_it_is, is_plain
from attnscope.tensors.graph import CallGraph, Edge
from attnscope.tensors.heads import ModifyScores
from attnscope.tensors.nested import is_nested, packed

GRADIENT_ROLES = {"q": "dq", "k": "dk", "v": "dv", "mask": "dbias", "sinks": "dsinks"}


class Traits(NamedTuple):
    """What a reader declares about its way of writing attention. See capture/traits.ts."""

    # The reader's name. It is logged, and nothing depends on it.
    kind: str
    # Completes "The attention is".
    title: str
    # Whose rules in the backend table apply to it.
    library: str | None = None
    # It is made of PyTorch's own operations, so autograd derives its gradients.
    is_plain_autograd: bool = False
    # It is the script's own forward and backward, which may compute any variant of attention.
    is_custom_kernel: bool = False
    # Its mask and scale are found by running code, and only for calls that are kept.
    has_measured_mask: bool = False
    # It takes scaled_dot_product_attention's arguments, and `sdpa_kernel` chooses its backend.
    uses_sdpa_backends: bool = False
    # Its code is not PyTorch's, and may assume a layout of its tensors.
    may_assume_strides: bool = False
    # Not logged. It is recognised by its operations, so light steps must keep the function mode.
    needs_operations: bool = False

    def describe(self) -> Json:
        described = {
            "title": self.title,
            "library": self.library,
            "isPlainAutograd": self.is_plain_autograd,
            "isCustomKernel": self.is_custom_kernel,
            "hasMeasuredMask": self.has_measured_mask,
            "usesSdpaBackends": self.uses_sdpa_backends,
            "mayAssumeStrides": self.may_assume_strides,
        }
        return {name: value for name, value in described.items() if value}


class Unreadable(Exception):
    """Attention that cannot be recorded. `reason` is its name in the capture."""

    def __init__(self, reason: str, arguments: Sequence[str] = ()) -> None:
        super().__init__(" ".join([reason, ", ".join(arguments)]).strip())


class Source(NamedTuple):
    """One of the script's tensors. The same views arrange it and its gradient."""

    tensor: Tensor
    views: dict[str, Arrange]
    # Where its gradient leaves the call, if that is in an earlier operation than the last.
    exit: Edge | None = None


@dataclass
class Recovered:
    """Tensors and facts that are costly to find, and so are found only for calls that are kept."""

    tensors: dict[str, Tensor]
    facts: Json = field(default_factory=dict)


class Backward(NamedTuple):
    """A kernel's backward pass, once it has ended."""

    # In (..., sequence, dim) order.
    gradients: dict[str, Tensor]
    # grad_output as the kernel got it.
    incoming: Tensor
    out_strides: Sequence[int]
    # It raised, or made a NaN or Inf.
    has_failed: bool
    allocates_empty: bool


class BackwardChecked(NamedTuple):
    # By gradient, against finite differences.
    errors: Json | None = None
    trials: list[Json] | None = None


CheckBackward = Callable[[Backward], BackwardChecked]


@dataclass
class AttentionCall:
    traits: Traits
    name: str
    sources: list[Source]
    scale: float
    causal: bool = False
    dropout: float = 0.0
    grouped: bool = False
    arrange_out: Arrange = as_it_is
    # A mask that the reader built itself. It replaces any source's.
    mask: Tensor | None = None
    autocast_dtype: torch.dtype | None = None
    facts: Json = field(default_factory=dict)
    line: Line | None = None
    # `recover` takes the backend's name. Neither function may hold the script's autograd graph.
    recover: Callable[[str | None], Recovered | None] | None = None
    check_backward: CheckBackward | None = None
    # A `score_mod` and a mask function together, for some of the queries.
    modify_scores: ModifyScores | None = None
    # Facts that the rest of the forward pass may still change.
    late_facts: Callable[[], Json] = dict
    # Other tensors that backward reads.
    saved: list[Tensor] = field(default_factory=list)
    # A kernel's tensors besides q, k and v, and its cu_seqlens by side.
    others: dict[str, Tensor] = field(default_factory=dict)
    offsets: dict[str, Json] = field(default_factory=dict)
    # A call is kept if this value has not been seen at its site.
    novelty: Hashable = ()
    # Trials that have been made, and those to make if the call raises.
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

    def describe(self) -> Json:
        """The fields of its `call` event."""
        return {
            "kind": self.traits.kind,
            "traits": self.traits.describe(),
            "scale": self.scale,
            "causal": self.causal,
            "dropout": self.dropout,
            "grouped": self.grouped,
            "learned": self.learned,
            **self.facts,
        }

    def unarranged_inputs(self) -> dict[str, Tensor] | None:
        """The script's own tensors, if they are in the right order already."""
        inputs = {}
        for source in self.sources:
            for role, arrange in source.views.items():
                if arrange is not as_it_is:
                    return None
                inputs[role] = source.tensor
        return inputs if self.mask is None else None

    def exits(self, graph: CallGraph) -> list[tuple[Source, Edge | None]]:
        """The edge by which each source's gradient leaves the call's part of the graph."""
        sources = self.differentiated
        if graph.backend == "math":  # which adds the mask before it multiplies by v
            sources = sorted(sources, key=lambda source: list(source.views) == ["v"])
        return [(each, each.exit or graph.take_exit(each.tensor)) for each in sources]

    def backend(self, graph: CallGraph | None) -> str | None:
        if not self.traits.uses_sdpa_backends:
            return self.traits.kind
        return graph.backend if graph else None

    def arranged_inputs(self) -> dict[str, Tensor]:
        """The probe sees tensors before autocast does, so it applies the same cast."""
        inputs = {
            role: arrange(self._cast(packed(source.tensor)))
            for source in self.sources
            for role, arrange in source.views.items()
        }
        ordered = {role: inputs[role] for role in GRADIENT_ROLES if role in inputs}
        return ordered if self.mask is None else {**ordered, "mask": self.mask}

    def _cast(self, tensor: Tensor) -> Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(self.autocast_dtype) if self.autocast_dtype and eligible else tensor


def sources_of(tensors: dict[str, Tensor], arrange: Arrange = as_it_is) -> list[Source]:
    return [
        Source(tensor, {role: as_it_is if role == "mask" else arrange})
        for role, tensor in tensors.items()
    ]


def sink_source(sinks: object, heads: Sequence[int]) -> Source | None:
    """`heads` are the sizes of q's head axes. None unless there is one sink for each head."""
    if not (isinstance(sinks, Tensor) and is_plain(sinks) and sinks.dtype in SAFETENSORS_DTYPES):
        return None
    if not heads or sinks.numel() != math.prod(heads) or not sinks.is_floating_point():
        return None
    return Source(sinks, {"sinks": lambda tensor: tensor.reshape(*heads, 1, 1)})


def require_readable(tensors: dict[str, Tensor]) -> None:
    for tensor in tensors.values():
        if not (is_plain(tensor) and tensor.dtype in SAFETENSORS_DTYPES):
            raise Unreadable("nested" if any(map(is_nested, tensors.values())) else "tensor-type")
    for role, tensor in tensors.items():
        if tensor.numel() == 0 or (tensor.ndim < 2 and role != "mask"):
            raise Unreadable("empty")


def scale_or_default(scale: float | None, q: Tensor) -> float:
    if scale is not None:
        return float(scale)
    return 1 / math.sqrt((packed(q) if q.is_nested else q).size(-1))


class SdpaArguments(NamedTuple):
    """A call as scaled_dot_product_attention would take it."""

    inputs: dict[str, Tensor]
    scale: float
    causal: bool
