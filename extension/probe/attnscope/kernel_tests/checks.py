"""Compares a kernel with textbook attention. Only saved tests run this, from their own copy."""

from __future__ import annotations

import faulthandler
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Attention(NamedTuple):
    """Textbook attention. The axes are b(atch), h(ead), s(equence), d(im), or e for h and d."""

    axes: str
    dims: tuple[int, int]
    scale: float
    out_axes: str | None = None
    causal: bool = False
    from_the_end: bool = False
    window: tuple[int | None, int | None] = (None, None)
    soft_cap: float | None = None
    offsets: tuple[list[int], list[int]] | None = None
    added: Tensor | None = None

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        q, k, v = map(self._arranged, [inputs[name] for name in "qkv"], (self.dims[0], *self.dims))
        bias = inputs.get("bias")
        k, v = (each.repeat_interleave(q.size(1) // k.size(1), 1) for each in (k, v))
        scores = q @ k.mT * self.scale
        if self.soft_cap:
            scores = self.soft_cap * torch.tanh(scores / self.soft_cap)
        if self.added is not None:
            scores = scores + (self.added if bias is None else bias.view(self.added.shape))
        scores = scores.masked_fill(~self._visible(q.size(2), k.size(2)), -math.inf)
        is_empty = scores.isneginf().all(-1, keepdim=True)
        out = scores.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0) @ v
        axes = self.out_axes or self.axes
        merged = torch.einsum(f"bhsd->{axes.replace('e', 'hd')}", out)
        return merged.flatten(-2) if "e" in axes else merged

    def _arranged(self, tensor: Tensor, dim: int) -> Tensor:
        if "e" in self.axes:
            tensor = tensor.unflatten(-1, (-1, dim))
        axes = self.axes.replace("e", "hd")
        missing = "".join(letter for letter in "bh" if letter not in axes)
        return torch.einsum(f"{missing}{axes}->bhsd", tensor[(None,) * len(missing)])

    def _visible(self, queries: int, keys: int) -> Tensor:
        visible = torch.zeros(queries, keys, dtype=torch.bool)
        rows, columns = self.offsets or ([0, queries], [0, keys])
        before, after = self.window
        for top, bottom, left, right in zip(rows, rows[1:], columns, columns[1:]):
            diagonal = (right - left) - (bottom - top) if self.from_the_end else 0
            block = torch.ones(bottom - top, right - left, dtype=torch.bool)
            if self.causal or after is not None:
                block = block.tril(diagonal + (0 if self.causal else after or 0))
            if before is not None:
                block = block.triu(diagonal - before)
            visible[top:bottom, left:right] = block
        return visible


def check(
    run: Callable[[], Any],
    inputs: dict[str, Tensor],
    grad_out: Tensor | None,
    attention: Attention,
    memory: Any,
    tolerance: float,
    runs: int = 1,
    seconds: float | None = None,
) -> None:
    """With `seconds`, a kernel that takes longer ends the process."""
    exact = {name: each.detach().cpu().double().requires_grad_() for name, each in inputs.items()}
    expected = _results(attention(exact), exact, None if grad_out is None else grad_out.cpu())
    for _ in range(runs):
        if seconds and sys.__stderr__:
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__)
        with memory.filling_empty_tensors(), torch.set_grad_enabled(grad_out is not None):
            out = run()
            results = _results(out[0] if isinstance(out, (tuple, list)) else out, inputs, grad_out)
        faulthandler.cancel_dump_traceback_later()
        for name, result in results.items():
            assert result.shape == expected[name].shape, f"{name} has the wrong shape"
        for name, result in _without_filled_rows(results, expected["out"]).items():
            # Some true gradients are zero, so their errors count against the output's size.
            size = expected[name].norm().clamp(min=0.05 * float(expected["out"].norm()) or 1)
            error = float((result.cpu().double() - expected[name]).norm() / size)
            assert error <= tolerance, f"{name} is off by {error:.3g}"
        assert all(each.is_unchanged() for each in memory.buffers), "an input's buffer was changed"


def _without_filled_rows(results: dict[str, Tensor], expected: Tensor) -> dict[str, Tensor]:
    """A query with no key may get any finite output. The gradients then need only be finite."""
    out, is_empty = results["out"].cpu(), expected == 0
    if not (out[is_empty].any() and all(each.isfinite().all() for each in results.values())):
        return results
    return {"out": out.masked_fill(is_empty, 0)}


def _results(out: Tensor, inputs: dict[str, Tensor], grad: Tensor | None) -> dict[str, Tensor]:
    results = {"out": out.detach()}
    if grad is not None and grad.shape == out.shape:
        leaves = list(inputs.values())
        gradients = torch.autograd.grad(out, leaves, grad.to(out.dtype), allow_unused=True)
        for (name, leaf), gradient in zip(inputs.items(), gradients):
            if gradient is not None or name != "bias":
                results[f"d{name}"] = torch.zeros_like(leaf) if gradient is None else gradient
    return results
