"""A hand-written kernel that walks grad_output as if it lay in memory like the output.

The model hands its result on with tokens first, so the gradient comes back with other strides.
Nothing crashes: the kernel reads the wrong rows.
"""

from typing import Any

import torch
from torch import Tensor, nn

SAMPLES, HEADS, TOKENS, DIM = 2, 2, 12, 16

torch.manual_seed(0)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        weights = (q @ k.mT / DIM**0.5).softmax(-1)
        out: Tensor = weights @ v
        ctx.save_for_backward(q, k, v, weights, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, weights, out = ctx.saved_tensors
        rows = grad_out.as_strided(out.shape, out.stride())
        d_scores = weights * (rows @ v.mT - (rows * out).sum(-1, keepdim=True)) / DIM**0.5
        return d_scores @ k, d_scores.mT @ q, weights.mT @ rows


qkv = nn.Linear(HEADS * DIM, 3 * HEADS * DIM)
project = nn.Linear(HEADS * DIM, HEADS * DIM)
x = torch.randn(SAMPLES, TOKENS, HEADS * DIM)

q, k, v = qkv(x).unflatten(-1, (3, HEADS, DIM)).permute(2, 0, 3, 1, 4).contiguous()
mixed = Attention.apply(q, k, v)
loss = (project(mixed.transpose(1, 2).flatten(2)) - x).square().mean()
loss.backward()
