"""What the variants have in common."""

import torch
from torch import nn

INF = float("inf")
attend = nn.functional.scaled_dot_product_attention


def leaves(queries=12, keys=None, samples=3, heads=2, dim=8, size=1.0):
    lengths = (queries, keys or queries, keys or queries)
    return [(torch.randn(samples, heads, n, dim) * size).requires_grad_() for n in lengths]


def learn(out):
    (out.float() * torch.randn(out.shape)).sum().backward()


def future(queries=12, keys=None):
    return torch.ones(queries, keys or queries, dtype=torch.bool).triu(1)


def padded_ids(lengths, width=12, left=False):
    ids = torch.randint(1, 90, (len(lengths), width))
    ids[torch.arange(width) >= torch.tensor(lengths)[:, None]] = 0
    return ids.flip(1) if left else ids


def embed(ids, width=16):
    return nn.Embedding(90, width)(ids) + nn.Parameter(torch.randn(ids.size(1), width))


def project(x, heads=2):
    packed = nn.Linear(x.size(-1), 3 * x.size(-1))(x)
    return packed.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)


def projected():
    return torch.nn.Linear(8, 24)(torch.randn(3, 2, 12, 8)).chunk(3, -1)
