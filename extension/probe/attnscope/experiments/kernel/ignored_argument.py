"""Finds an argument of `scaled_dot_product_attention` that a replacement for it does not apply."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.kernel import Kernel
from attnscope.experiments.kernel.weights import WeightMeasurement
from attnscope.tensors.scores import visible_in

# Of one query's output. It leaves room for kernels that round to 8 bits.
_DIFFERENCE = 0.05
_LEAST_BIAS = 0.1
_SCALE_TOLERANCE = 0.02


class ReplacementTrial:
    """The kernel's arguments have the names that `scaled_dot_product_attention` gives them."""

    def __init__(self, kernel: Kernel) -> None:
        # Early in training the real scores are all near zero, where the scale hardly matters.
        generator = torch.Generator().manual_seed(0)
        changed: dict[str, object] = {
            name: torch.randn(each.shape, generator=generator, device="cpu").to(each)
            for name, each in kernel.named.items()
            if name in kernel.inputs
        }
        if kernel.named.get("dropout_p"):
            changed["dropout_p"] = 0.0
        self._kernel = kernel.with_arguments(changed)
        self._q, self._k, self._v = map(self._kernel.given, "qkv")
        named: dict[str, Any] = kernel.named
        self._mask: Tensor | None = named.get("attn_mask")
        self._is_causal = bool(named.get("is_causal"))
        self._scale = float(named["scale"]) if named.get("scale") else None
        last = self._q.dim() - 1
        self._group = self._q.size(-3) // self._k.size(-3) if last > 1 else 1
        self.weights = WeightMeasurement(self._kernel, AxisOrder(last - 1, last))

    def difference(self) -> float | None:
        """From PyTorch's output, for the worst query. None if rounding can explain it."""
        return self._difference_with(self._k, self._v)

    def _difference_with(self, k: Tensor, v: Tensor) -> float | None:
        q, mask = self._q, self._mask
        if mask is not None and mask.is_floating_point():
            mask = mask.to(q.dtype)
        meant = torch.ops.aten.scaled_dot_product_attention(
            q, k, v, mask, 0.0, self._is_causal, scale=self._scale, enable_gqa=self._group > 1
        ).float()
        shares = (self._kernel.run().float() - meant).norm(dim=-1) / meant.norm(dim=-1)
        # Kernels differ on a query that sees no key.
        if mask is not None:
            shares = shares.where(visible_in(mask).any(-1), 0)
        worst = float(shares.nan_to_num(0, 0, 0).max())
        return worst if worst > max(_DIFFERENCE, 8 * self._kernel.epsilon) else None

    def ignores_dropout(self) -> bool:
        return self._kernel.with_arguments({"dropout_p": 0.5}).repeats(self._kernel.run())

    def ignored_argument(self) -> Json | None:
        """A replacement may differ on purpose, so its weights must contradict the argument."""
        if self._group > 1:
            in_turn = (torch.cat([each] * self._group, -3) for each in (self._k, self._v))
            if self._difference_with(*in_turn) is None:
                return {"argument": "enable_gqa"}
        # Values of its own, as in prefix tuning, would be measured as weights.
        if self._kernel.run(v=torch.zeros_like(self._v)).nan_to_num(0, 0, 0).any():
            return None
        measured = self.weights.measure()
        if not measured.tensors:
            return None
        applied, queries = measured.tensors.get("mask"), self._q.size(-2)
        if self._mask is not None and (cell := _first_unmasked(self._mask, applied)):
            return {"argument": "attn_mask", **cell}
        # With unequal lengths, kernels differ on where the triangle begins.
        if self._is_causal and queries == self._k.size(-2):
            triangle = self._q.new_ones(queries, queries, dtype=torch.bool).tril()
            if cell := _first_unmasked(triangle, applied):
                return {"argument": "is_causal", **cell}
        if _has_bias(self._mask) and (applied is None or applied.dtype == torch.bool):
            return {"argument": "attn_mask"}
        used = measured.facts.get("scale")
        if self._scale and used and abs(used / self._scale - 1) > _SCALE_TOLERANCE:
            doubled = self._kernel.with_arguments({"scale": 2 * self._scale})
            if doubled.repeats(self._kernel.run()):
                return {"argument": "scale", "scale": {"given": self._scale, "used": used}}
        return None


def _first_unmasked(given: Tensor, applied: Tensor | None) -> Json | None:
    """A query and key that `given` hides and `applied` does not. None hides nothing."""
    wanted = torch.atleast_2d(visible_in(given))  # type: ignore[no-untyped-call]
    # Kernels differ on a query that sees no key.
    wrong = ~wanted & wanted.any(-1, keepdim=True)
    if applied is not None:
        wrong = wrong & visible_in(applied)
    if not wrong.any():
        return None
    query, key = wrong.reshape(-1, *wrong.shape[-2:]).any(0).nonzero()[0].tolist()
    return {"cell": {"query": query, "key": key}}


def _has_bias(mask: Tensor | None) -> bool:
    """Whether it favours some of the keys that it shows to one query."""
    if mask is None or mask.dtype == torch.bool:
        return False
    below_largest = mask.amax(-1, keepdim=True) - mask
    return bool((visible_in(mask) & (below_largest > _LEAST_BIAS)).any())
