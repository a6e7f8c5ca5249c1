"""Trains on gloo with PyTorch's own parallelism. Arguments: the fault, and the layout."""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.attention import SDPBackend, sdpa_kernel

from model import STEPS, Writer, loss_of, print_weights

layout = sys.argv[2]
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model, share, backend = Writer(), dist.get_rank(), SDPBackend.FLASH_ATTENTION
if layout == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif layout.startswith("fsdp"):
    policy = MixedPrecisionPolicy(torch.bfloat16 if layout == "fsdp-bf16" else None)
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh, mp_policy=policy)
else:
    share = 0
    if layout != "tp":
        backend = SDPBackend.MATH  # the CPU's fused kernel takes no DTensor
    if layout == "tp":
        ends = {
            "embed": RowwiseParallel(input_layouts=Replicate()),
            "head": ColwiseParallel(output_layouts=Replicate()),
        }
        parallelize_module(model, mesh, ends)
    if layout == "mixed":
        fully_shard(model.blocks[1], mesh=mesh)
    for block in model.blocks[: 1 if layout == "mixed" else None]:
        plan = {name: ColwiseParallel(use_local_output=layout == "tp") for name in "qkv"}
        parallelize_module(block, mesh, {**plan, "out": RowwiseParallel()})

optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for step in range(STEPS):
    optimizer.zero_grad()
    with sdpa_kernel([backend, SDPBackend.MATH]), implicit_replication():
        loss = loss_of(model, step, share)
    loss.backward()
    optimizer.step()
print_weights(model.parameters())
dist.destroy_process_group()
