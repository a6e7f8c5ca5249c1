"""Measures a kernel's weights. It is linear in v, so with an identity for v it returns them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from attnscope.attention_call import Recovered
from attnscope.base.fields import Json
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.kernel import Kernel
from attnscope.tensors.access import in_float64, without_repeats

_MAX_CELLS = 2**26
_ROWS_FITTED = 64


class WeightMeasurement:
    def __init__(self, kernel: Kernel, axes: AxisOrder) -> None:
        self._kernel, self._axes = kernel, axes
        self._q, self._k, self._v = (axes.arrange(kernel.given(role)) for role in "qkv")
        self._epsilon = kernel.epsilon

    @property
    def runs(self) -> int:
        return 2 * math.ceil(self._v.size(-2) / self._v.size(-1)) + 4

    def _run(self, **replaced: Tensor) -> Tensor:
        out = self._kernel.run(**replaced)
        return self._axes.arrange_out(self._kernel.out_shape(self._axes), out).float()

    def _columns(self, **replaced: Tensor) -> Iterator[Tensor]:
        keys, width = self._v.shape[-2:]
        for first in range(0, keys, width):
            v = torch.zeros_like(self._kernel.given("v"))
            self._axes.arrange(v)[..., first:, :].diagonal(dim1=-2, dim2=-1).fill_(1)
            yield self._run(v=v, **replaced)[..., : keys - first]

    def _has_filled_rows(self, sees_all: Tensor) -> bool:
        """A query whose scores are all replaced by one finite value seems to see every key."""
        if self._v.size(-2) < 2 or not sees_all.any():
            return False
        generator = torch.Generator().manual_seed(0)
        q, k, v = (
            torch.randn(each.shape, generator=generator, device="cpu").to(each)
            for each in map(self._kernel.given, "qkv")
        )
        ignores_q = (self._run(q=q, k=k, v=v) == self._run(q=0 * q, k=k, v=v)).all(-1)
        return bool((ignores_q & sees_all).any() and not ignores_q.all())

    def measure(self) -> Recovered:
        """With q = 0 the weights depend only on the mask, however the kernel builds it."""
        blank, ones = (
            torch.zeros_like(self._kernel.given("q")),
            torch.ones_like(self._kernel.given("v")),
        )
        parts: list[Tensor] = []
        for part in self._columns(q=blank):
            parts.append(without_repeats(part.nan_to_num(0, 0, 0), part.dim() - 2))
            if sum(each.numel() for each in parts) > _MAX_CELLS:
                return Recovered({}, {"isOpaque": True})
        leading = [max(sizes) for sizes in zip(*(part.shape[:-1] for part in parts))]
        base = torch.cat([part.expand(*leading, -1) for part in parts], -1).clamp(min=0)
        if self._has_filled_rows((base > 0).all(-1)):
            return Recovered({}, {"isOpaque": True})
        bias = (base / base.amax(-1, keepdim=True)).log().nan_to_num(-math.inf, neginf=-math.inf)
        first = (0,) * (base.dim() - 2)
        columns, leaks = [], []
        for part, visible in zip(self._columns(), parts):
            columns.append(part[first].clone())
            leaks.append(part.masked_fill(visible > 0, 0).sum(-1))
        weights = torch.cat(columns, -1)
        totals = [self._run(v=ones)[..., 0], self._run(q=blank, v=ones)[..., 0]]
        sums = torch.stack([*totals, torch.stack(leaks).sum(0)], -1)
        tensors = {"weights": weights, "sums": sums}
        is_boolean = bias.masked_fill(base == 0, 0).amin() > -4 * self._epsilon
        if is_boolean:
            bias = torch.where(base > 0, 0.0, -math.inf)
        if not is_boolean or not base.all():
            tensors["mask"] = base > 0 if is_boolean else bias
        products = in_float64(self._q[first]) @ in_float64(self._k[first]).mT
        exact = in_float64(weights)
        logits = exact.log() - in_float64(bias[first])
        least = 1e3 * torch.finfo(self._kernel.inner_dtype or self._q.dtype).tiny
        usable = (exact > least) & logits.isfinite()
        rows = slice(-_ROWS_FITTED, None)
        fit = _Fit(products[rows].cpu(), logits[rows].cpu(), usable[rows].cpu(), self._epsilon)
        numbers = [value for value in self._kernel.named.values() if isinstance(value, float)]
        return Recovered(tensors, fit.facts(numbers, self._q.size(-1) ** -0.5))


class _Fit:
    """Fits scale and soft cap to adjacent keys, which a fault between tiles barely affects."""

    def __init__(self, products: Tensor, logits: Tensor, usable: Tensor, epsilon: float) -> None:
        pairs = usable[:, 1:] & usable[:, :-1]
        self._left, self._right = products[:, :-1][pairs], products[:, 1:][pairs]
        self._rises = logits.diff()[pairs]
        self._epsilon = epsilon

    def _predicted(self, scale: float, cap: float | None) -> Tensor:
        if cap is None:
            return scale * (self._right - self._left)
        return cap * ((self._right * scale / cap).tanh() - (self._left * scale / cap).tanh())

    def _misfit(self, scale: float, cap: float | None = None) -> float:
        return float((self._predicted(scale, cap) - self._rises).abs().quantile(0.8))

    def facts(self, arguments: Sequence[float], usual: float) -> Json:
        likely = [*arguments, usual, 1.0]
        gaps = self._right - self._left
        if gaps.numel() < 4 or not gaps.any():
            return {}
        wide = gaps.abs() >= gaps[gaps != 0].abs().median()
        scale = float((self._rises[wide] / gaps[wide]).median())
        noise = 2 * self._epsilon * (1 + abs(scale) * float(self._right.abs().quantile(0.8)))
        best = min([*likely, scale], key=lambda each: max(self._misfit(each), noise))
        if self._misfit(best) <= noise:
            return {"scale": best}
        capped = min(
            ((each, self._best_cap(each)) for each in likely if each > 0),
            key=lambda pair: self._misfit(*pair),
        )
        if self._misfit(*capped) <= 2 * noise:
            return {"scale": capped[0], "softCap": capped[1]}
        if self._misfit(best) <= 4 * noise:
            return {"scale": best}
        explains_much = self._misfit(best) < self._misfit(0) / 4
        return {"scale": best if explains_much else usual, "isOpaque": True}

    def _best_cap(self, scale: float) -> float:
        low, high = math.log(0.25), math.log(4096)
        for _ in range(8):
            grid = [low + (high - low) * at / 8 for at in range(9)]
            errors = [
                (self._predicted(scale, math.exp(each)) - self._rises).norm() for each in grid
            ]
            best, width = grid[int(torch.stack(errors).argmin())], (high - low) / 8
            low, high = best - width, best + width
        return float(f"{math.exp(best):.4g}")
