"""A reference model and a port of it, which should give the same logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH, HEADS, LAYERS, VOCABULARY = 64, 4, 4, 100


def angles_for(x: Tensor) -> tuple[Tensor, Tensor]:
    frequencies = 10_000 ** -torch.linspace(0, 1, x.size(-1) // 2 + 1)[:-1]
    angles = torch.outer(torch.arange(x.size(-2)), frequencies)
    return angles.cos(), angles.sin()


class Reference(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(LAYERS))
        self.out = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def rotate(self, x: Tensor) -> Tensor:
        cos, sin = angles_for(x)
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layer: int) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids)
        for layer, (qkv, out) in enumerate(zip(self.qkv, self.out)):
            q, k, v = qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
            mixed = self.attend(self.rotate(q), self.rotate(k), v, layer)
            x = x + out(mixed.transpose(1, 2).flatten(2))
        logits: Tensor = self.head(self.norm(x))
        return logits


class Port(Reference):
    def rotate(self, x: Tensor) -> Tensor:
        cos, sin = angles_for(x)
        a, b = x[..., ::2], x[..., 1::2]
        return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1).flatten(-2)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layer: int) -> Tensor:
        scores = q @ k.mT / q.size(-1) ** 0.5
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        if layer == LAYERS - 1:
            visible = visible.triu(-7)
        weights: Tensor = scores.masked_fill(~visible, -torch.inf).softmax(-1)
        return weights @ v


reference, port = Reference(), Port()
port.load_state_dict(reference.state_dict())
ids = torch.randint(VOCABULARY, (2, 32))
with torch.no_grad():
    torch.testing.assert_close(port(ids), reference(ids))
