"""Cuts a call down to its worst sample and head, without waiting for the device."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.tensors.access import without_broadcast

# Those with a sample and a head axis, or that broadcast along them.
_CUTTABLE = (
    *("q", "k", "v", "mask", "sinks", "keep", "out"),
    *("gradOut", "dq", "dk", "dv", "leaks", "term"),
)


class Cut(NamedTuple):
    """Heads that share a k and v are one group, since they share dK and dV."""

    shape: list[int]
    samples: int
    groups: int
    # One element each, on the call's device.
    sample: Tensor
    group: Tensor

    def of(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Copies the selected head, so that the whole tensors can be freed."""
        kept = {role: t for role, t in tensors.items() if role.rstrip("0123") in _CUTTABLE}
        return {role: self._part_of(role, tensor.detach()) for role, tensor in kept.items()}

    def _part_of(self, role: str, tensor: Tensor) -> Tensor:
        if role.startswith(("mask", "term")):
            tensor = without_broadcast(tensor)
        tensor = _with_four_axes(tensor)
        samples, heads = tensor.shape[:2]
        parts, groups = min(samples, self.samples), min(heads, self.groups)
        split: Tensor = tensor.unflatten(1, (groups, -1)).unflatten(0, (parts, -1))
        sample = self.sample if parts > 1 else self.sample * 0
        return split[sample, :, self.group if groups > 1 else self.group * 0][0]

    def describe(self) -> Json:
        sample, head = int(self.sample), int(self.group) * (self.shape[-3] // self.groups)
        # Reports call a single leading axis the samples.
        sample, head = (head, 0) if len(self.shape) == 3 else (sample, head)
        return {"shape": self.shape, "sample": sample, "head": head}


def _with_four_axes(tensor: Tensor) -> Tensor:
    return tensor[(None,) * (4 - tensor.dim())]


def norms_by_head(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        role: torch.linalg.vector_norm(
            _with_four_axes(tensor),
            dim=(-2, -1),
            dtype=torch.promote_types(tensor.dtype, torch.float32),
        )
        for role, tensor in tensors.items()
        if role in ("q", "k", "out", "dq", "dk", "dv")
    }


def can_cut(tensors: dict[str, Tensor], facts: Json) -> bool:
    has_slopes = "alibiSlopes" in (facts.get("variant") or {})
    ranks = {tensors[role].dim() if role in tensors else 0 for role in "qkv"}
    return ranks in ({3}, {4}) and not has_slopes


def worst_cut(tensors: dict[str, Tensor], norms: dict[str, Tensor]) -> Cut:
    """NaN or Inf in forward comes first, then in backward, then the largest q and k."""
    (q_samples, q_heads), k, v = (_with_four_axes(tensors[role]).shape[:2] for role in "qkv")
    samples = q_samples if q_samples == k[0] == v[0] else 1
    groups = k[1] if k[1] == v[1] and q_heads % k[1] == 0 else 1
    by_group = {
        role: norm.reshape(samples, -1, groups, norm.size(1) // groups).sum((1, 3))
        for role, norm in norms.items()
    }
    size = by_group["q"] * by_group["k"]
    badness = size.log1p().nan_to_num(1e3, 1e3)
    for weight, roles in ((1e5, ("q", "k", "out")), (1e4, ("dq", "dk", "dv"))):
        if present := [by_group[role] for role in roles if role in by_group]:
            badness = badness + weight * ~(sum(present[1:], present[0]) < math.inf)
    worst = badness.flatten().argmax(0, keepdim=True)
    return Cut(list(tensors["q"].shape), samples, groups, worst // groups, worst % groups)
