"""Tests a kernel's backward against its own forward, by central differences."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from attnscope.base.fields import Json
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.kernel import Kernel
from attnscope.tensors.access import in_float64

_RANDOM_DIRECTIONS = 4
_ALIGNED_DIRECTIONS = 2
DIFFERENCE_RUNS = 3 * (_RANDOM_DIRECTIONS + _ALIGNED_DIRECTIONS) * 4
# Along the gradient the derivative is large against rounding, so a shorter step is enough.
_ALIGNED_STEP = 0.25
# The analysis too reports an error only if it is this many times its uncertainty.
_SIGNIFICANT = 8


def compare_with_finite_differences(
    kernel: Kernel, axes: AxisOrder, gradients: dict[str, Tensor]
) -> Json:
    """For each input, its gradient's error against finite differences, and their uncertainty."""
    differences = _Differences(kernel, axes, in_float64(gradients["gradOut"]))
    errors = {}
    for role in (role for role in "qkv" if f"d{role}" in gradients):
        gradient = in_float64(gradients[f"d{role}"])
        # Random directions detect any error. Aligned ones measure a wrong factor more precisely.
        anywhere = differences.compare(role, gradient, is_aligned=False)
        along = differences.compare(role, gradient, is_aligned=True)
        if anywhere is not None:
            both = [anywhere, along] if along else [anywhere]
            finest = min(both, key=lambda each: each["uncertainty"])
            errors[f"d{role}"] = next(filter(_is_significant, both), finest)
    return errors


def _is_significant(result: Json) -> bool:
    return bool(result["error"] > max(1e-3, _SIGNIFICANT * result["uncertainty"]))


def _rms(values: Tensor) -> float:
    return float(in_float64(values).square().mean().sqrt())


class _Differences:
    def __init__(self, kernel: Kernel, axes: AxisOrder, incoming: Tensor) -> None:
        self._kernel, self._axes, self._incoming = kernel, axes, incoming
        self._generator = torch.Generator().manual_seed(0)

    def _terms(self, role: str, values: Tensor) -> Tensor:
        """The terms of a loss whose gradient at the output is grad_output."""
        out = self._kernel.run(**{role: values})
        arranged = self._axes.arrange_out(self._kernel.out_shape(self._axes), out)
        return in_float64(arranged) * self._incoming

    def _direction(self, given: Tensor, gradient: Tensor | None) -> Tensor:
        direction = torch.randn(given.shape, generator=self._generator, device="cpu")
        direction = direction.to(given.device)
        if gradient is not None:
            self._axes.arrange(direction).copysign_(gradient.float().to(given.device))
        return direction

    def compare(self, role: str, gradient: Tensor, *, is_aligned: bool) -> Json | None:
        given, epsilon = self._kernel.given(role), self._kernel.epsilon
        step = epsilon ** (1 / 3) * _rms(given) * (_ALIGNED_STEP if is_aligned else 1)
        if not 0 < step < math.inf:
            return None
        count = _ALIGNED_DIRECTIONS if is_aligned else _RANDOM_DIRECTIONS
        misses, changes, roundings, sizes = (
            torch.zeros(count, dtype=torch.float64, device="cpu") for _ in range(4)
        )
        for at in range(count):
            direction = self._direction(given, gradient if is_aligned else None)
            missed = []
            for size in (2 * step, step):
                up, down = ((given + sign * size * direction).to(given.dtype) for sign in (1, -1))
                terms = self._terms(role, up)
                measured = float((terms - self._terms(role, down)).sum()) / size
                moves = self._axes.arrange(in_float64(up) - in_float64(down)) * gradient
                claimed = float(moves.sum()) / size
                missed.append(claimed - measured)
            # Richardson extrapolation: the curvature's share grows with the square of the step.
            changes[at] = missed[1] - missed[0]
            misses[at] = missed[1] + changes[at] / 3
            roundings[at] = epsilon / 4 * float(terms.norm()) / step
            sizes[at] = max(abs(measured), abs(claimed))
        size = float(sizes.norm())
        if not 0 < size < math.inf:
            return None
        scores = _rms(self._kernel.given("q")) * _rms(self._kernel.given("k"))
        shift = 0 if role == "v" else scores * step / _rms(given)
        uncertainties = (
            float(changes.norm()) / size,
            # Both sides round: the output, and the terms of dQ and dK before they cancel.
            float(roundings.norm()) * (1 + 8 * shift) / size,
            # The rounding of the scores limits the precision of the weights.
            epsilon * scores / _SIGNIFICANT,
            # A step that moves the scores this far leaves the range where softmax is linear.
            float(shift > 1),
        )
        return {"error": float(misses.norm()) / size, "uncertainty": max(uncertainties)}


def look_wrong(errors: Json) -> bool:
    """A low threshold, since it only decides whether more experiments are made."""
    return any(each["error"] > max(1e-3, 2 * each["uncertainty"]) for each in errors.values())
