"""Calls to write reproducers of."""

import torch
from torch import nn
from torch.nested import as_nested_tensor, nested_tensor_from_jagged
from torch.nn.attention import SDPBackend, sdpa_kernel

attend = nn.functional.scaled_dot_product_attention


def projected(gain=1.0, dtype=torch.float32, samples=3, length=12):
    """Views of one storage, which begin 7 elements into it."""
    storage = (torch.randn(7 + samples * length * 48) * gain).to(dtype).requires_grad_()
    return storage[7:].view(samples, length, 3, 2, 8).permute(2, 0, 3, 1, 4)


def learn(out):
    out.transpose(1, 2).backward(torch.randn(out.transpose(1, 2).shape, dtype=out.dtype))


def faulty_large_scores():
    learn(attend(*projected(1e5)))


def faulty_one_head_of_a_large_call():
    q, k, v = projected(samples=130, length=256)
    gain = torch.ones(130, 2, 1, 1)
    gain[77, 1] = 1e10
    learn(attend(q * gain, k, v))


def faulty_row_filled_with_a_finite_value():
    mask = torch.zeros(3, 1, 12, 12)
    mask[1, :, 4] = -1e9
    learn(attend(*projected(), mask))


def faulty_masked_row_by_hand():
    q, k, v = projected()
    hidden = torch.ones(12, 12, dtype=torch.bool).triu()
    learn((q @ k.mT / 3).masked_fill(hidden, -torch.inf).softmax(-1) @ v)


def faulty_product_past_float16():
    q, k, v = projected(150, torch.float16)
    learn((q @ k.mT / 3).softmax(-1) @ v)


def faulty_strides_that_flash_refuses():
    q, k, v = (torch.randn(3, 2, 8, 12).mT.requires_grad_() for _ in "qkv")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        attend(q, k, v)


def faulty_second_derivative():
    q, k, v = projected()
    (dq,) = torch.autograd.grad(attend(q, k, v).sin().sum(), q, create_graph=True)
    dq.square().sum().backward()


def faulty_narrowed_nested_tensor():
    x = as_nested_tensor([torch.randn(2, n, 8, requires_grad=True) for n in (3, 6, 4)])
    attend(*[x.narrow(0, 0, 2)] * 3)


def jagged(offsets):
    values = torch.randn(18, 2, 8, requires_grad=True)
    x = nested_tensor_from_jagged(values, torch.tensor(offsets)).transpose(1, 2)
    torch.cat(attend(x, x, x).unbind(), -2).sin().sum().backward()


def faulty_jagged_with_a_tail():
    jagged([0, 3, 9, 13])


def healthy_jagged():
    jagged([0, 3, 9, 18])


def healthy_grouped_and_causal_in_bfloat16():
    q, k, v = projected(dtype=torch.bfloat16)
    learn(attend(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True))


def healthy_with_dropout_and_a_learned_bias():
    learn(attend(*projected(), torch.randn(2, 12, 12, requires_grad=True), dropout_p=0.1))


def healthy_by_hand():
    q, k, v = projected()
    learn((q @ k.mT / 3).softmax(-1) @ v)


def faulty_nan_from_before():
    q, k, v = projected()
    learn(attend(q.log(), k, v))


class ForgetsTheScale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return attend(q, k, v)

    @staticmethod
    def backward(ctx, grad):
        dq, dk, dv = torch.func.vjp(attend, *ctx.saved_tensors)[1](grad)
        return dq, dk * 8**0.5, dv


def faulty_own_kernel():
    learn(ForgetsTheScale.apply(*projected()))


class ReadsDense(torch.autograd.Function):
    """Right only for a contiguous gradient."""

    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return attend(q, k, v).contiguous()

    @staticmethod
    def backward(ctx, grad):
        misread = grad.as_strided(grad.shape, grad.contiguous().stride())
        return torch.func.vjp(attend, *ctx.saved_tensors)[1](misread)


def faulty_kernel_given_a_strided_gradient():
    learn(ReadsDense.apply(*projected()))


class IgnoresItsScale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, scale):
        return attend(q, k, v)


def faulty_kernel_with_another_scale():
    IgnoresItsScale.apply(*projected(), 0.9)


def with_sinks(q, k, v, sinks):
    column = sinks.view(-1, 1, 1).expand(*q.shape[:-1], 1)
    scores = torch.cat([q.float() @ k.float().mT / 8**0.5, column.float()], -1)
    return scores.softmax(-1)[..., :-1].to(v.dtype) @ v


class HalvesSinkGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, sinks):
        ctx.save_for_backward(q, k, v, sinks)
        return with_sinks(q, k, v, sinks)

    @staticmethod
    def backward(ctx, grad):
        *others, of_sinks = torch.func.vjp(with_sinks, *ctx.saved_tensors)[1](grad)
        return *others, of_sinks / 2


class DropsSinkGradient(HalvesSinkGradient):
    @staticmethod
    def backward(ctx, grad):
        return *HalvesSinkGradient.backward(ctx, grad)[:3], None


def learned_sinks():
    return torch.tensor([1.0, -2.0], requires_grad=True)


def faulty_gradient_of_sinks_in_bfloat16():
    learn(HalvesSinkGradient.apply(*projected(dtype=torch.bfloat16), learned_sinks()))


def faulty_kernel_with_no_gradient_for_sinks():
    learn(DropsSinkGradient.apply(*projected(), learned_sinks()))


def healthy_sinks_by_hand():
    learn(with_sinks(*projected(), learned_sinks()))
