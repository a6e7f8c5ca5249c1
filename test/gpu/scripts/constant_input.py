"""The set-up of pytorch/pytorch#125674. Arguments: the device, the samples, the seed, any cure."""

import contextlib
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

device, samples, seed, *cures = sys.argv[1:]
torch.manual_seed(int(seed))
layer = torch.nn.TransformerEncoderLayer(
    1024, 16, dropout=0.01, batch_first=True, norm_first="norm-first" in cures
).to(device)
adam = torch.optim.Adam(layer.parameters(), lr=0.01)
constant = torch.full((int(samples), 32, 1024), 1000.0, device=device)
with sdpa_kernel(SDPBackend.MATH) if "math" in cures else contextlib.nullcontext():
    for _ in range(30):
        adam.zero_grad()
        layer(constant).mean().backward()
        adam.step()
