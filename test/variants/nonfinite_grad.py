import torch

from kernels import kernel
from parts import INF, attend, future, learn, leaves


def faulty_entropy_of_masked_weights():
    """a later use of the attention weights"""
    q, k, v = leaves()
    weights = (q @ k.mT).masked_fill(future(), -INF).softmax(-1)
    out = weights @ v
    entropy = torch.where(weights > 0, weights * weights.log(), 0).sum()  # here
    (out.sum() + entropy).backward()


def faulty_distance_to_itself_after_a_kernel():
    """The backward of Sqrt"""
    out = kernel().apply(*leaves())
    learn((out[:, None] - out).square().sum(-1).sqrt())  # here


def faulty_loss_over_no_tokens():
    """first appears in the result of div"""
    counted = torch.zeros(12, 1)
    loss = (attend(*leaves()) * counted).sum() / counted.sum()  # here
    (loss * 2).square().backward()


def healthy_entropy_with_an_epsilon():
    q, k, v = leaves()
    weights = (q @ k.mT).masked_fill(future(), -INF).softmax(-1)
    ((weights @ v).sum() + (weights * (weights + 1e-9).log()).sum()).backward()
