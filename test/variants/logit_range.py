import torch

from kernels import kernel
from parts import INF, future, learn, leaves


def faulty_division_after_the_product():
    """exp overflows float32"""
    q, k, v = leaves(size=6)
    weights = torch.exp(q @ k.mT)  # here, verified
    learn(weights @ v / weights.sum(-1, keepdim=True))


def faulty_mask_on_the_exponentials():
    """exp overflows float16 at 11"""
    q, k, v = (x.half() for x in leaves(size=2))
    weights = (q @ k.mT).exp() * ~future()  # here, verified
    learn(weights / weights.sum(-1, keepdim=True) @ v)


def faulty_one_maximum_for_all_rows():
    """after the whole tensor's maximum"""
    q, k, v = leaves(size=5)
    scores = q @ k.mT
    weights = (scores - scores.max()).exp()  # here, verified
    learn(weights / weights.sum(-1, keepdim=True) @ v)


def faulty_underflow_hidden_by_an_epsilon():
    """no NaN to show for it"""
    q, k, v = leaves()
    weights = ((q + 4) @ (k - 4).mT).exp()  # here, verified
    learn(weights / (weights.sum(-1, keepdim=True) + 1e-6) @ v)


def faulty_added_mask_that_scores_outgrow():
    """large enough for hidden keys to win"""
    q, k, v = leaves(size=60)
    scores = q @ k.mT + future() * -1e4  # here, verified
    learn(scores.softmax(-1) @ v)


def faulty_kernel_without_a_maximum():
    """exp overflows float32"""
    function = kernel(weigh=lambda s: s.exp() / s.exp().sum(-1, keepdim=True))
    learn(function.apply(*leaves()))
    learn(function.apply(*leaves(size=8)))  # here, verified


def faulty_kernel_with_a_finite_fill():
    """a finite value that the scores have outgrown"""
    q, k, v = leaves()
    function = kernel(weigh=lambda s: s.masked_fill(future(), -1e4).softmax(-1))
    learn(function.apply(q + 70, k - 70, v))  # here


def faulty_temperature_by_head():
    """exp overflows float32"""
    q, k, v = leaves()
    weights = (q @ k.mT * torch.tensor([1.0, 30.0])[:, None, None]).exp()  # here
    learn(weights / weights.sum(-1, keepdim=True) @ v)


def healthy_large_scores():
    q, k, v = leaves(size=60)
    learn((q @ k.mT).masked_fill(future(), -INF).softmax(-1) @ v)
    scores = q @ k.mT
    weights = (scores - scores.max(-1, keepdim=True).values).exp()
    learn(weights / weights.sum(-1, keepdim=True) @ v)
    scores = q @ k.mT
    learn((scores - scores.logsumexp(-1, keepdim=True)).exp() @ v)


def healthy_small_scores_in_a_bare_exp():
    q, k, v = leaves()
    weights = (q @ k.mT).exp()
    learn(weights @ v / weights.sum(-1, keepdim=True))
