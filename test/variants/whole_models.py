"""Small models whose one faulty line each variant supplies."""

import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, HEADS = 40, 16, 2
attend = F.scaled_dot_product_attention


def heads_of(x, parts=3):
    return x.unflatten(-1, (parts, HEADS, -1)).permute(2, 0, 3, 1, 4)


def joined(y):
    return y.transpose(1, 2).flatten(2)


def causal(layer, x, **_):
    return joined(attend(*heads_of(layer.qkv(x)), is_causal=True))


def both_ways(layer, x, **_):
    return joined(attend(*heads_of(layer.qkv(x))))


class Layer(nn.Module):
    def __init__(self, mix, **parts):
        super().__init__()
        self.mix, self.norm = mix, nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        for name, make in parts.items():
            self.add_module(name, make())

    def forward(self, x, **inputs):
        return x + self.out(self.mix(self, self.norm(x), **inputs))


class Model(nn.Module):
    """A layer for each of `mixes`, which take the layer, its input and the model's arguments."""

    def __init__(self, *mixes, padding_idx=None, **parts):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH, padding_idx=padding_idx)
        self.layers = nn.ModuleList(Layer(mix, **parts) for mix in mixes)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids, **inputs):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x, ids=ids, **inputs)
        return self.head(x)


def tokens(samples=3, length=14):
    return torch.randint(1, WORDS, (samples, length))


def padded(lengths=(14, 8, 11)):
    return tokens(len(lengths), max(lengths)) * (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None])


def fit(model, loss_of, steps=1):
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=1e-2)
    for _ in range(steps):
        loss_of().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def predict_next(model, ids=None, steps=1, **inputs):
    ids = tokens() if ids is None else ids
    return fit(model, lambda: F.cross_entropy(model(ids, **inputs)[:, :-1].mT, ids[:, 1:], ignore_index=0), steps)


def classify(model, ids, **inputs):
    return fit(model, lambda: F.cross_entropy(model(ids, **inputs)[:, 0], torch.randint(WORDS, (len(ids),))))


def angles(positions, dim=WIDTH // HEADS):
    return positions[..., None] * 1000.0 ** (-torch.arange(0, dim, 2) / dim)


def rotate(x, positions):
    cos, sin = angles(positions).cos(), angles(positions).sin()
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)
