"""Runs for `check --compile compare`."""

import torch
from torch import nn

from model import Model, attend, train


@torch.library.custom_op("tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda _, incoming: incoming)


def attend_twice_over(q, k, v):
    return attend(doubled(q) if torch.compiler.is_compiling() else 2 * q, k, v)


def faulty_only_when_compiled():
    model = Model(attend_twice_over)
    train(model, steps=2, run=torch.compile(model, backend="aot_eager", fullgraph=True))  # compiles


def healthy_with_batch_norm_and_dropout():
    model = Model()
    model.embed = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(0.3), model.embed)
    train(model, steps=3, run=torch.compile(model, backend="aot_eager", fullgraph=True))
    assert model.embed[0].num_batches_tracked == 3


def healthy_closure_over_the_scripts_graph():
    model, norm, before = Model(), nn.BatchNorm1d(12), nn.Linear(4, 4)

    def run(x):
        hidden = before(x).tanh()
        return torch.compile(lambda: model(norm(hidden)), backend="aot_eager")()

    train(model, steps=1, run=run)
    assert norm.num_batches_tracked == 1


def healthy_whole_step():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    @torch.compile(backend="aot_eager")
    def step(x):
        model(x).backward()
        optimizer.step()

    for _ in range(3):
        step(torch.randn(2, 5, 4))
