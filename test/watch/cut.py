"""Runs for `check` with a budget of a megabyte, which no whole call here fits."""

import torch
from torch.utils.checkpoint import checkpoint

from model import attend


def inputs():
    return [torch.randn(8, heads, 40, 32, requires_grad=True) for heads in (8, 4, 4)]


def faulty_in_one_head():
    q, k, v = inputs()
    gain = torch.ones(8, 8, 1, 1)
    gain[5, 3] = 1e10
    visible = torch.rand(8, 1, 40, 40) < 0.9
    attend(q * gain, k, v, visible, enable_gqa=True).square().sum().backward()


def healthy_with_dropout_under_a_checkpoint():
    def run(q, k, v):
        return attend(q, k, v, dropout_p=0.2, is_causal=True, enable_gqa=True).sin()

    checkpoint(run, *inputs(), use_reentrant=False).sum().backward()


def healthy_by_hand():
    q, k, v = (torch.randn(64, 40, 32, requires_grad=True) for _ in "qkv")
    hidden = torch.ones(40, 40, dtype=torch.bool).triu(1)
    ((q @ k.mT / 6).masked_fill(hidden, -1e9).softmax(-1) @ v).sin().sum().backward()


def faulty_masked_row_in_one_head():
    q, k, v = (torch.randn(8, 8, 40, 32, requires_grad=True) for _ in "qkv")
    gain, bias = torch.ones(8, 8, 1, 1), torch.zeros(8, 8, 40, 40)
    gain[4, 6], bias[4, 6, 7] = 2, -1e9
    attend(q * gain, k, v, bias).square().sum().backward()


def healthy_lengths_past_the_budget():
    for length in range(10, 70):
        attend(*(torch.randn(1, 1, length, 8, requires_grad=True) for _ in "qkv")).sum().backward()
    attend(*(torch.randn(1, 2, 70, 8, requires_grad=True) for _ in "qkv")).sum().backward()
