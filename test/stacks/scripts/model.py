"""A small language model. The first argument names the fault to plant."""

import hashlib
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

FAULT = sys.argv[1]
STEPS, FAULTY_STEP = 6, 4
# The math backend fails only once the scores overflow.
GAINS = {"scores": 1e5, "overflow": 1e20}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))

    def forward(self, x, gain):
        normed = self.norm(x) * gain
        q, k, v = (
            each(normed).unflatten(-1, (-1, 8)).transpose(1, 2) for each in (self.q, self.k, self.v)
        )
        if FAULT == "cut":
            k = k.detach()  # cuts
        y = F.scaled_dot_product_attention(q, k, v, is_causal=FAULT != "leak")  # attends
        return x + self.out(y.transpose(1, 2).flatten(2))


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(50, 32), nn.Linear(32, 50)
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, ids, gain=1.0):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x, gain)
        return self.head(x)


def loss_of(model, step, share):
    """Each share of the data has batches of its own shape."""
    generator = torch.Generator().manual_seed(2 * step + share)
    ids = torch.randint(50, (3 + share, 13 + 2 * share), generator=generator)
    is_faulty = step == FAULTY_STEP and dist.get_rank() == 1
    logits = model(ids[:, :-1], GAINS.get(FAULT, 1.0) if is_faulty else 1.0)
    return F.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())


def print_weights(weights):
    parts = (each.to_local() if hasattr(each, "to_local") else each for each in weights)
    values = torch.cat([each.detach().flatten().float() for each in parts])
    digest = hashlib.sha256(values.numpy().tobytes() + torch.get_rng_state().numpy().tobytes())
    sys.stderr.write(f"weights {dist.get_rank()} {digest.hexdigest()}\n")
