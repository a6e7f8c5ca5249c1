"""Runs whose reports must say just what was kept, compared and measured."""

from contextlib import suppress

import torch
from torch import nn

from kernels import kernel
from parts import attend, embed, learn, leaves, project

IDS = torch.tensor([[71, 13, 58, 13, 29, 44], [62, 37, 85, 5, 5, 5], [19, 83, 5, 5, 5, 5]])
SECRET = 12345.0


def faulty_at_one_length_of_twelve():
    function = kernel(spoil=lambda dq, dk, dv: (dq, dk * (2 if dk.size(-2) == 33 else 1), dv))
    for length in range(23, 35):
        learn(function.apply(*leaves(length, samples=1)))


def healthy_at_twelve_lengths():
    for length in range(23, 35):
        learn(attend(*leaves(length, samples=1)))


def healthy_large_call_before_small_ones():
    learn(attend(*leaves(samples=4, heads=8)))
    for length in range(2, 9):
        learn(attend(*leaves(length, samples=1, heads=1)))


def healthy_one_key():
    learn(attend(*leaves(1, dim=64, size=10)))


def unexplained_backward_that_raises():
    def fail(*_):
        raise RuntimeError("no backward")

    optimizer = torch.optim.SGD(leaves(), 0.1)
    for function in (kernel(), kernel(spoil=fail)):
        with suppress(RuntimeError):
            learn(function.apply(*leaves()))
        optimizer.step()


def faulty_mask_of_other_ids():
    torch.manual_seed(1)
    learn(attend(*project(embed(IDS)), (IDS != 5).flip(0)[:, None, None]))


def healthy_features_beside_q():
    x = torch.randn(3, 2, 6, 12)
    x[..., 8:] = SECRET
    q = x.requires_grad_()[..., :8]
    learn(attend(q, q, q))
    raw = torch.randn(3, 6, 1)
    raw[0, 2] = SECRET
    learn(attend(*project(nn.Linear(1, 16)(raw).tanh())))


def healthy_mask():
    learn(attend(*leaves(), torch.zeros(12, 12)))


def faulty_mask_with_nan():
    given, mask = leaves(), torch.zeros(12, 12)
    mask[3, :2] = torch.nan
    learn(attend(*given, mask))
