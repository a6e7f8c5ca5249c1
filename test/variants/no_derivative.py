import torch
from torch.autograd import forward_ad
from torch.autograd.function import once_differentiable
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from kernels import kernel
from parts import attend, learn, leaves


def twice(out, q):
    (slope,) = torch.autograd.grad(out.square().sum(), q, create_graph=True)
    slope.square().sum().backward()


def faulty_inner_loop_of_meta_learning():
    """a second derivative"""
    q, k, v = leaves()
    twice(attend(q, k, v, is_causal=True), q)  # here, verified


def faulty_kernel_marked_once_differentiable():
    """once_differentiable"""
    function, (q, k, v) = kernel(), leaves()
    function.backward = staticmethod(once_differentiable(function.backward))
    twice(function.apply(q, k, v), q)  # here


def faulty_kernel_for_inference():
    """Decode has no backward"""

    class Decode(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            return (q @ k.mT).softmax(-1) @ v

    learn(Decode.apply(*leaves()))  # here


def faulty_operator_without_a_formula():
    """lab.attention.default has no backward"""

    @torch.library.custom_op("lab::attention", mutates_args=())
    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return q * k * v

    learn(attention(*leaves()))  # here


def faulty_jvp():
    """forward-mode"""
    q, k, v = leaves()
    torch.func.jvp(lambda x: attend(x, k, v), (q,), (q,))  # here


def faulty_dual_tensor():
    """forward-mode"""
    q, k, v = leaves()
    with forward_ad.dual_level():
        attend(forward_ad.make_dual(q, q), k, v)  # here


def faulty_flex_with_a_block_mask():
    """no backward on CPU"""
    blocks = create_block_mask(lambda b, h, i, j: i >= j, None, None, 12, 12, device="cpu")
    learn(flex_attention(*leaves(dim=16), block_mask=blocks))  # here, verified


def healthy_second_derivatives():
    q, k, v = leaves()
    with sdpa_kernel(SDPBackend.MATH):
        twice(attend(q, k, v), q)
    twice((q @ k.mT).softmax(-1) @ v, q)


def healthy_fallback():
    q, k, v = leaves(dim=16)
    try:
        out = flex_attention(q, k, v)
    except NotImplementedError:
        out = attend(q, k, v)
    learn(out)
