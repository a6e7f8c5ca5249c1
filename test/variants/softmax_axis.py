import torch
from torch import nn
from torch.nn import functional as F

from kernels import with_true_backward
from parts import learn, leaves


def faulty_default_dim():
    """normalised over the heads or samples"""
    q, k, v = leaves()
    learn(F.softmax(q @ k.mT) @ v)  # here


def faulty_product_with_the_untransposed_weights():
    """normalised over the queries"""
    q, k, v = nn.Conv1d(3, 24, 1)(torch.randn(2, 3, 10)).chunk(3, 1)
    learn(torch.bmm(v, nn.Softmax(-1)(torch.bmm(q.mT, k))))  # here, verified


def faulty_sum_over_the_other_axis():
    """normalised over the queries"""
    q, k, v = leaves(5, 9)
    weights = (q @ k.mT / 3).exp()  # here, verified
    learn(weights / weights.sum(2, keepdim=True) @ v)


def faulty_kernel():
    """each key's weights add up to 1"""
    learn(with_true_backward(lambda q, k, v: (q @ k.mT).softmax(-2) @ v).apply(*leaves()))  # here


def faulty_although_the_sums_are_logged():
    """normalised over the queries"""
    q, k, v = leaves()
    weights = (q @ k.mT).softmax(-2)  # here, verified
    weights.sum(-1).mean().item()
    learn(weights @ v)


def faulty_sum_without_keepdim():
    """another row's sum"""
    q, k, v = (x[0, 0] for x in leaves())
    weights = (q @ k.T).exp()  # here
    learn(weights / weights.sum(1) @ v)


def faulty_pooling_over_the_batch():
    """normalised over the heads or samples"""
    states, (last,) = nn.GRU(4, 8, batch_first=True)(torch.randn(5, 9, 4))
    weights = states.bmm(last[..., None]).softmax(0)  # here
    learn((weights * states).sum(1))


def healthy_keys_first():
    q, k, v = leaves(5, 9)
    learn((k @ q.mT).softmax(-2).mT @ v)
    learn(v.mT @ (k @ q.mT).softmax(2))
    learn(torch.einsum("bjih,bhjd->ibhd", torch.einsum("bhid,bhjd->bjih", q, k).softmax(1), v))


def healthy_both_ways():
    a, b = torch.randn(2, 5, 8, requires_grad=True), torch.randn(2, 9, 8, requires_grad=True)
    affinity = a @ b.mT
    learn(torch.cat([affinity.softmax(2) @ b, affinity.softmax(1).mT @ a], 1))


def healthy_slots_that_compete():
    """nothing"""
    q, k, v = leaves(4, 9)
    weights = (q @ k.mT).softmax(-2) + 1e-8
    learn(weights / weights.sum(-1, keepdim=True) @ v)
    weights = (q @ k.mT).softmax(-2)
    learn(weights @ v / weights.sum(-1, keepdim=True))
