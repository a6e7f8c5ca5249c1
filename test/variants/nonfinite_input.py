import torch
from torch import nn

from parts import INF, attend, future, learn, leaves, project


def faulty_constant_feature_standardised():
    """first appears in the result of div"""
    x = torch.randn(3, 12, 16) * (torch.arange(16) > 0)
    x = (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)  # here
    learn(attend(*project(nn.LayerNorm(16)(x))))


def faulty_log_of_a_count():
    """first appears in the result of log"""
    x = torch.randint(0, 5, (12, 3, 16)).float().log()  # here
    learn(nn.MultiheadAttention(16, 2)(x, x, x)[0])


def faulty_zero_key_normalised():
    """first appears in the result of div"""
    q, k, v = leaves()
    k = k * (torch.arange(12) < 9)[:, None]
    k = k / k.norm(dim=-1, keepdim=True)  # here
    learn((q @ k.mT).softmax(-1) @ v)


def faulty_mask_times_infinity():
    """already in the mask"""
    q, k, v = leaves()
    bias = future() * -INF  # here, verified
    learn((q @ k.mT + bias[None]).softmax(-1) @ v)


def faulty_projection_past_float16():
    """already in"""
    x = torch.randn(3, 12, 16).half() * 1e4
    x = x * x  # here
    learn(attend(x, x, x.requires_grad_()))


def faulty_cache_never_written():
    """never written"""
    torch.use_deterministic_algorithms(True)
    q, k, v = leaves(5)
    values = torch.empty(3, 2, 12, 8)  # here
    values[:, :, :5] = v
    learn(attend(q, torch.cat([k, k, k[:, :, :2]], 2), values, is_causal=True))


def healthy_nan_cleaned_before_use():
    x = (torch.randn(3, 12, 16).relu() / torch.randn(3, 12, 16).relu()).nan_to_num(0, 0).tanh()
    learn(attend(*project(x), (~future()).float().log()))
