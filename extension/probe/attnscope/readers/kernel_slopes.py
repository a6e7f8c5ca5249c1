"""Tests a kernel's backward against its own forward, by central differences."""

from __future__ import annotations

import torch
from torch import Tensor

from attnscope.log import Json
from attnscope.readers.kernel_box import KernelBox
from attnscope.readers.kernel_layout import Layout

_DIRECTIONS = 4
RUNS = 3 * _DIRECTIONS * 4


def measure_slopes(box: KernelBox, layout: Layout, gradients: dict[str, Tensor]) -> Json:
    """For each input: how far its gradient is from the slopes, and how uncertain those are."""
    generator = torch.Generator().manual_seed(0)
    incoming = gradients["gradOut"].double()

    def loss(role: str, values: Tensor) -> Tensor:
        out = layout.arrange_out(layout.out_shape(box), box.run(**{role: values}))
        return (out.double() * incoming).sum()

    slopes = {}
    for role in (role for role in "qkv" if f"d{role}" in gradients):
        given, gradient = box.given(role), gradients[f"d{role}"].double()
        step = box.epsilon ** (1 / 3) * float(given.double().square().mean().sqrt())
        claimed, fine, coarse = (
            torch.zeros(_DIRECTIONS, dtype=torch.float64, device="cpu") for _ in range(3)
        )
        for at in range(_DIRECTIONS):
            direction = torch.randn(given.shape, generator=generator, device="cpu").to(given.device)
            for size, measured in ((2 * step, coarse), (step, fine)):
                up, down = ((given + sign * size * direction).to(given.dtype) for sign in (1, -1))
                measured[at] = float(loss(role, up) - loss(role, down)) / size
            claimed[at] = (
                float((layout.arrange(up.double() - down.double()) * gradient).sum()) / step
            )
        size = float(torch.maximum(fine.norm(), claimed.norm()))
        if 0 < size < torch.inf:
            slopes[f"d{role}"] = {
                "error": float((claimed - fine).norm()) / size,
                "uncertainty": float((coarse - fine).norm()) / size,
            }
    return slopes


def look_wrong(slopes: Json) -> bool:
    """Generous, since it only decides whether more experiments are made."""
    return any(each["error"] > max(1e-3, 2 * each["uncertainty"]) for each in slopes.values())
