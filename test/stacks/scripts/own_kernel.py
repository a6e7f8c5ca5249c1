"""A kernel of the script's own under DDP. Arguments: "none", and what the kernel does."""

import sys

import torch
import torch.distributed as dist
from torch import nn

from model import STEPS, print_weights

case = sys.argv[2]
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)


class Quantizer:
    """Keeps a history of maxima in a view of a shared buffer, as delayed scaling in FP8 does."""

    def __init__(self, history):
        self.amax, self.calls = history[0], 0

    def note(self, tensor):
        self.amax.add_(tensor.abs().max())
        self.calls += 1


def attend(q, k, v):
    return (q @ k.mT / 8**0.5).softmax(-1) @ v


class FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, quantizers):
        ctx.save_for_backward(q, k, v)
        ctx.quantizers = quantizers
        quantizers["forward"][0].note(q)
        if case == "communicates":
            peer, received = 1 - rank, torch.empty(1)
            sends = dist.P2POp(dist.isend, torch.ones(1), peer)
            for work in dist.batch_isend_irecv([sends, dist.P2POp(dist.irecv, received, peer)]):
                work.wait()
        return attend(q, k, v)

    @staticmethod
    def backward(ctx, incoming):
        ctx.quantizers["backward"][0].note(incoming)
        dq, dk, dv = torch.func.vjp(attend, *ctx.saved_tensors)[1](incoming)
        return dq, dk * (2 if case == "wrong" and rank == 1 else 1), dv, None


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).contiguous()
        return FusedAttention.apply(q, k, v, quantizers).transpose(1, 2).flatten(2)  # attends


history = torch.zeros(2, 4)
quantizers = {"forward": [Quantizer(history[:1])], "backward": [Quantizer(history[1:])]}
model = nn.parallel.DistributedDataParallel(Layer())
optimizer = torch.optim.SGD(model.parameters(), 1e-2)
for _ in range(STEPS):
    optimizer.zero_grad()
    model(torch.randn(3, 12 + rank, 16)).sin().mean().backward()
    optimizer.step()
calls = torch.tensor([each[0].calls for each in quantizers.values()])
print_weights([*model.parameters(), history, calls])
dist.destroy_process_group()
