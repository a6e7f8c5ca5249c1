"""Two ranks on gloo. Arguments: what goes wrong on rank 1, and at which step."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

fault, when = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(32, 96)

    def forward(self, x):
        q, k, v = self.qkv(x)[:, None].chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(q, k, v)  # attends


model = nn.parallel.DistributedDataParallel(nn.Sequential(Attention(), nn.Linear(32, 1)))
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for step in range(when + 10):
    x = torch.randn(2, 12, 32)
    if step == when and fault == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        Path(f"pid-{rank}").write_text(str(os.getpid()))
        time.sleep(300 * rank)
    if step == when and rank == 1:
        x = x * 1e5 if fault == "scores" else x
        assert fault != "raise", "a bad shard"  # raises
    optimizer.zero_grad()
    model(x).sin().mean().backward()
    optimizer.step()
dist.destroy_process_group()
