"""Ranks that do not act alike in an experiment. Arguments: "none", and how they differ."""

import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

from model import STEPS, Writer, loss_of, print_weights

case = sys.argv[2]
dist.init_process_group("gloo")
rank = dist.get_rank()


class Uneven(Writer):
    def forward(self, ids, gain):
        is_experiment = not torch.is_grad_enabled()
        if case == "always-communicates" or (case == "one-communicates" and is_experiment and rank):
            dist.all_reduce(torch.ones(1))
        if case == "one-raises" and is_experiment and rank:
            raise ValueError("only on rank 1")
        if case == "other-thread" and is_experiment:
            sums = threading.Thread(target=print_sum)
            sums.start()
            sums.join()
        return super().forward(ids, gain)


def predict(model, ids, gain):
    return model.head(model.blocks[1](model.blocks[0](model.embed(ids), gain), gain))


def print_sum():
    ones = torch.ones(1)
    dist.all_reduce(ones, group=own_group)
    assert ones.item() == 1
    with open(2, "w", closefd=False) as stderr:
        stderr.write("summed\n")


class Outer(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args):
        return self.inner(*args)


own_group = [dist.new_group([each]) for each in range(2)][rank]
model = Uneven()
if case.endswith("communicates") or case in ("other-thread", "slow"):
    model = torch.nn.parallel.DistributedDataParallel(model)
elif case == "holds-ddp":
    model = Outer(torch.nn.parallel.DistributedDataParallel(model))
elif case == "runs-layers":
    Uneven.predict = predict
    register_fsdp_forward_method(fully_shard(model), "predict")
else:
    for part in (*model.blocks, model):
        fully_shard(part)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for step in range(STEPS):
    optimizer.zero_grad()
    loss_of(model.predict if case == "runs-layers" else model, step, rank).backward()
    if case == "slow" and rank and step == 1:
        time.sleep(25)
        sys.stderr.write("finished the step\n")
    optimizer.step()
print_weights(model.parameters())
dist.destroy_process_group()
