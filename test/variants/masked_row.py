import torch

from kernels import kernel
from parts import INF, future, learn, leaves

EMPTY_FIRST = future() | (torch.arange(12) < 3)


def faulty_left_padding_by_hand():
    """Query 0 .* has no visible key"""
    q, k, v = leaves()
    learn((q @ k.mT).masked_fill(EMPTY_FIRST, -INF).softmax(-1) @ v)  # here, verified


def faulty_nan_replaced_too_late():
    """does not protect the gradient"""
    q, k, v = leaves()
    bias = torch.zeros(12, 12).masked_fill(EMPTY_FIRST, -INF)
    learn((q @ k.mT + bias).softmax(-1).nan_to_num() @ v)  # here, verified


def faulty_sample_that_is_all_padding():
    """sample 1"""
    q, k, v = leaves()
    scores = q @ k.mT
    scores.data.masked_fill_(torch.arange(12) >= torch.tensor([9, 0, 12]).view(3, 1, 1, 1), -INF)
    learn(scores.softmax(-1) @ v)  # here, verified


def faulty_fill_that_float16_makes_infinite():
    """no visible key"""
    q, k, v = (x.half() for x in leaves())
    learn((q @ k.mT + (EMPTY_FIRST * -1e9).half()).softmax(-1) @ v)  # here, verified


def faulty_fill_that_a_temperature_makes_infinite():
    """no visible key"""
    q, k, v = leaves()
    scores = (q @ k.mT).masked_fill(EMPTY_FIRST, torch.finfo().min)
    learn((scores / 0.5).softmax(-1) @ v)  # here, verified


def healthy_lowest_fill_under_a_temperature():
    q, k, v = leaves()
    scores = (q @ k.mT).masked_fill(future(), torch.finfo().min)
    learn((scores / 0.5).softmax(-1) @ v)


def faulty_kernel():
    """no visible key"""
    function = kernel(weigh=lambda s: s.masked_fill(EMPTY_FIRST, -INF).softmax(-1))
    learn(function.apply(*leaves()))  # here


def healthy_finite_fill():
    q, k, v = leaves()
    learn((q @ k.mT + EMPTY_FIRST * torch.finfo().min).softmax(-1) @ v)


def healthy_rows_zeroed_on_both_sides():
    q, k, v = leaves()
    empty = EMPTY_FIRST.all(-1, keepdim=True)
    scores = (q @ k.mT).masked_fill(EMPTY_FIRST, -INF).masked_fill(empty, 0)
    learn(scores.softmax(-1).masked_fill(empty, 0) @ v)
