"""Healthy attention on DTensors with various placements, a line each."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend

mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)


def placed(placement, shape=(4, 4, 12, 8)):
    return distribute_tensor(torch.randn(shape), mesh, [placement]).requires_grad_() * 1


def qkv(*placements):
    return [placed(each) for each in (placements * 3)[:3]]


def loss(out, gradient=None):
    return (out.to_local(grad_placements=gradient) * (1 + dist.get_rank())).sin().sum()


with sdpa_kernel(SDPBackend.MATH):
    shared, per_head = placed(Replicate(), (12, 12)), placed(Replicate(), (4, 4, 12, 12))
    losses = [
        loss(attend(*qkv(Shard(0)))),  # compared
        loss(attend(*qkv(Shard(1)), shared.detach())),  # compared
        loss(attend(*qkv(Shard(1)), placed(Shard(1), (4, 4, 12, 12)).detach())),  # compared
        loss(attend(*qkv(Shard(1)), per_head.detach())),  # named
        loss(attend(*qkv(Shard(2)))),  # named
        loss(attend(*qkv(Shard(1), Replicate()))),  # named
        loss(attend(*qkv(Replicate())), [Partial()]),  # named
    ]
sum(losses).backward()
dist.destroy_process_group()
