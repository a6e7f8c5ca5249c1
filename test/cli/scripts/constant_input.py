"""The set-up of pytorch/pytorch#125674, on the CPU. There, dropout selects the math backend."""

import argparse
import contextlib

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--samples", type=int, default=4)
parser.add_argument("--norm-first", action="store_true")
parser.add_argument("--math", action="store_true")
options = parser.parse_args()

torch.manual_seed(options.seed)
layer = torch.nn.TransformerEncoderLayer(
    1024, 16, dropout=0.01, batch_first=True, norm_first=options.norm_first
)
adam = torch.optim.Adam(layer.parameters(), lr=0.01)
constant = torch.full((options.samples, 32, 1024), 1000.0)
with sdpa_kernel(SDPBackend.MATH) if options.math else contextlib.nullcontext():
    for _ in range(options.steps):
        adam.zero_grad()
        layer(constant).mean().backward()
        adam.step()
