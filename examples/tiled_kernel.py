"""A tiled attention kernel whose backward pass leaves out the last, partial tile of keys.

This script trains at a length of 128, where nothing is wrong.
"""

from typing import Any

import torch
from torch import Tensor, nn

TILE = 64


class TiledAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        assert q.size(1) == k.size(1), "heads cannot be grouped"
        weights: Tensor = (q @ k.mT * q.size(-1) ** -0.5).softmax(-1)
        ctx.save_for_backward(q, k, v, weights)
        return weights @ v

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, weights = ctx.saved_tensors
        slopes = grad @ v.mT
        slopes = weights * (slopes - (weights * slopes).sum(-1, keepdim=True)) * q.size(-1) ** -0.5
        dk = torch.zeros_like(k)
        for tile in range(k.size(2) // TILE):
            keys = slice(tile * TILE, (tile + 1) * TILE)
            dk[:, :, keys] = slopes[..., keys].mT @ q
        return slopes @ k, dk, weights.mT @ grad


project = nn.Linear(16, 48)
optimizer = torch.optim.AdamW(project.parameters())
for step in range(5):
    x = torch.randn(2, 4, 128, 16)
    loss = (TiledAttention.apply(*project(x).chunk(3, -1)) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: {loss.item():.4f}")
