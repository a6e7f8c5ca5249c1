"""A small model and its training loop, with a place for each fault to be planted."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

attend = nn.functional.scaled_dot_product_attention
NAN = float("nan")


class Layer(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention, self.gain, self.plant = attention, 1.0, lambda x: x
        self.norm, self.qkv, self.mix = nn.LayerNorm(64), nn.Linear(64, 192), nn.Linear(64, 64)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(*x.shape[:2], 3, 2, 32).permute(2, 0, 3, 1, 4)
        out = self.attention(q * self.gain, k * self.gain, v)  # attends
        return x + self.mix(self.plant(out.transpose(1, 2).flatten(2)))


class Model(nn.Module):
    def __init__(self, attention=attend, reentrant=None):
        super().__init__()
        self.embed = nn.Linear(4, 64)
        self.layers = nn.ModuleList(Layer(attention) for _ in range(3))
        self.reentrant = reentrant

    def forward(self, x):
        x = self.embed(x)
        for layer in self.layers:
            is_whole = self.reentrant is None
            x = layer(x) if is_whole else checkpoint(layer, x, use_reentrant=self.reentrant)
        return x.square().mean()


def batch():
    return torch.randn(4, 12, 4)


def train(model, before=lambda step: None, steps=20, run=None):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(steps):
        x = before(step)
        optimizer.zero_grad()
        (model if run is None else run)(batch() if x is None else x).backward()  # differentiates
        optimizer.step()


def at(step, change):
    """Calls `change` before that step, whose batch it may return."""
    return lambda now: change() if now == step else None


def blow_up(layer, gain=1e5):
    """Scores near 1e10 make the CPU's flash backend NaN in backward."""
    return lambda: setattr(layer, "gain", gain)


def spoiled_batch():
    x = batch()
    x[2, 5, 1] = NAN
    return x
