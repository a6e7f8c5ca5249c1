import torch
from torch import nn

from kernels import kernel
from parts import attend, future, learn, leaves


def faulty_residual_added_to_the_output():
    """add in place"""
    q, k, v = leaves()
    out = attend(q, k, v)
    out += q  # here
    learn(out)


def faulty_weights_masked_in_place():
    """that Softmax had saved"""
    q, k, v = leaves()
    weights = (q @ k.mT).masked_fill(future(), -1e9).softmax(-1)
    weights.masked_fill_(future(), 0)  # here
    learn(weights @ v)


def faulty_residual_added_to_the_input():
    """a linear layer had saved"""
    x = nn.Linear(4, 16)(torch.randn(9, 2, 4))
    x += nn.MultiheadAttention(16, 2)(x, x, x)[0]  # here
    learn(x)


def faulty_mask_reused():
    """overwrote a \\[12, 12\\] tensor"""
    mask = torch.zeros(12, 12)
    out = attend(*leaves(), mask)
    mask.fill_diagonal_(-1e9)  # here
    learn(out)


def faulty_write_through_data():
    """overwrote k between forward and backward"""
    q, k, v = leaves()
    out = attend(q, k, v)
    k.data.mul_(0.5)  # here
    learn(out)


def faulty_kernel_output_kept_on_ctx():
    """overwrote the output"""
    out = kernel(saves=False).apply(*leaves())
    out += 1  # here
    learn(out)


def healthy_writes_to_what_is_not_saved():
    q, k, v = leaves()
    scores = q @ k.mT
    scores /= 3
    scores.masked_fill_(future(), -1e9)
    out = scores.softmax(-1) @ v
    out += q
    learn(out)
