import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernels import kernel
from parts import INF, attend, future, learn, leaves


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
    """hidden keys still get weight"""
    q, k, v = leaves(size=60)
    scores = q @ k.mT + future() * -1e4  # here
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


def one_hot(size, dtype=torch.float32, length=20, dim=16):
    """q, k and v from one large feature, so that every query has the same favourite key."""
    feature = size * (1 + 0.1 * torch.randn(3, 1, length, 1))
    return [(feature * torch.randn(2, 1, dim)).to(dtype).requires_grad_() for _ in "qkv"]


def faulty_noise_in_one_hot_rows():
    """rows of the softmax are one-hot.*the true d[QK] has a norm of 0"""
    learn(attend(*one_hot(1e5)))  # here, verified


def faulty_noise_in_one_hot_rows_in_bfloat16():
    """rows of the softmax are one-hot"""
    learn(attend(*one_hot(1e5, torch.bfloat16, dim=64)))  # here, verified


def healthy_one_hot_rows_in_a_plain_softmax():
    with sdpa_kernel(SDPBackend.MATH):
        learn(attend(*one_hot(1e5)))


def healthy_one_hot_rows_whose_noise_is_harmless():
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        learn(attend(*one_hot(30, dtype)))
        learn(attend(*one_hot(3, dtype, length=1)))
        learn(attend(*(x.to(dtype) for x in leaves(2, size=3)), is_causal=True))


def healthy_one_saturated_head():
    q, k, v = leaves(heads=4, dim=16)
    for gain in (1e2, 1e4):
        gains = torch.tensor([1, 1, gain, 1])[:, None, None]
        learn(attend(q * gains, k * gains, v))


def faulty_scale_of_sqrt_d():
    """multiplied by 2.8, the square root of the head dimension 8"""
    learn(attend(*leaves(), scale=8**0.5))  # here


def healthy_cosine_attention_with_that_scale():
    q, k, v = leaves()
    learn(attend(q / q.norm(dim=-1, keepdim=True), k / k.norm(dim=-1, keepdim=True), v, scale=8**0.5))
