import torch
from torch import nn

import flash_attn
from parts import attend, learn, leaves


def strided_kernel(arrive=lambda grad, out: grad, load=lambda t: t, reload=lambda t: t, emit=None):
    """`load` and `reload` are how its forward and backward read q, k and v."""

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            weights = (load(q) @ load(k).mT * q.size(-1) ** -0.5).softmax(-1)
            out = weights @ load(v)
            out = emit(out) if emit else out
            ctx.save_for_backward(q, k, v, weights, out)
            return out

        @staticmethod
        def backward(ctx, grad):
            *inputs, weights, out = ctx.saved_tensors
            q, k, v = map(reload, inputs)
            grad = arrive(grad, out)
            slopes = weights * (grad @ v.mT - (grad * out).sum(-1, True)) * q.size(-1) ** -0.5
            return slopes @ k, slopes.mT @ q, weights.mT @ grad

    return Attention.apply


def like(grad, out):
    return grad.as_strided(out.shape, out.stride())


def as_dense(tensor):
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def flattened(tensor, _=None):
    return tensor.view(-1, *tensor.shape[2:]).view(tensor.shape)


def token_major(tensor):
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def merged(out):
    return nn.Linear(16, 4)(out.transpose(1, 2).flatten(2))


def split_heads():
    return [x.transpose(1, 2) for x in leaves(queries=2, heads=12)]


class RocmFlash(flash_attn.FlashAttnFunc):

    @staticmethod
    def backward(ctx, incoming):
        if incoming.stride(1) != incoming.size(2) * incoming.size(3):
            raise RuntimeError("Expected dout_seq_stride == out_seq_stride to be true")
        return flash_attn.Base.backward(ctx, incoming)

    @staticmethod
    def forward(ctx, q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes):
        form = (softmax_scale, causal, window_size, softcap, alibi_slopes)
        return flash_attn.FlashAttnFunc.forward(ctx, q, k, v, dropout_p, *form).contiguous()


RocmFlash.__name__, RocmFlash.__module__ = "FlashAttnFunc", flash_attn.FlashAttnFunc.__module__


def rocm_flash(samples):
    return RocmFlash.apply(*leaves(2, heads=12, samples=samples), 0, None, False, (-1, -1), 0, None)


def faulty_merged_heads_read_as_the_output():
    """right only with another layout of grad_output.*its head stride is 8 .not 96"""
    out = strided_kernel(like)(*leaves())
    out = out.transpose(1, 2)  # here, verified
    learn(nn.Linear(16, 4)(out.flatten(2)))


def faulty_contiguous_output_does_not_help():
    """after the call: transpose on line"""
    out = strided_kernel(like)(*leaves())
    out = out.transpose(1, 2).contiguous()  # here, verified
    learn(out)


def faulty_gate_keeps_the_order_of_a_later_transpose():
    """mul on line \\d+, then transpose on line"""
    out = strided_kernel(like)(*leaves()) * 2
    out = out.transpose(1, 2)  # here, verified
    learn(out.flatten(2))


def faulty_kernel_that_cannot_be_run_again():
    """backward raises on the layout of grad_output"""

    calls = iter(range(9))  # an iterator cannot be restored

    def insist(grad, _):
        next(calls)
        assert grad.is_contiguous(), "dout must be contiguous"
        return grad

    out = strided_kernel(insist)(*leaves())
    learn(out.transpose(1, 2).flatten(2))  # here


def faulty_backward_cannot_view():
    """cannot view\\(\\) grad_output"""
    out = strided_kernel(flattened)(*leaves())
    learn(out.permute(0, 2, 1, 3).reshape(3, 12, 16))  # here, verified


def faulty_gradient_of_a_sum_is_one_number():
    """strides \\(0, 0, 0, 0\\)"""
    out = strided_kernel(like)(*leaves())
    out.sum().backward()  # here, verified


def faulty_contiguous_gradient_of_a_strided_output():
    """its head stride is 96 .not 8"""
    learn(strided_kernel(like, emit=token_major)(*leaves()))  # here, verified


def faulty_only_in_a_later_step():
    """cat on line"""
    kernel = strided_kernel(like)
    for step in range(4):
        out = kernel(*leaves())
        learn(torch.cat([out, out.detach()], -1) if step == 3 else out)  # here, verified


def faulty_time_major_model_on_rocm():
    """A batch of 1 gets through, as at step 0.*padding copies the gradient"""
    for samples in (1, 2):
        out = rocm_flash(samples)
        learn(out.transpose(0, 1).reshape(12, -1))  # here, verified


def faulty_forward_reads_inputs_as_dense():
    """output is off by.*only with q, k and v contiguous"""
    q, k, v = leaves(queries=2, heads=12)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))  # here, verified
    learn(strided_kernel(load=as_dense, reload=as_dense)(q, k, v))


def faulty_forward_reads_a_slice_as_dense():
    """only with v contiguous.*its token stride is 16 .not 8"""
    q, k, _ = leaves()
    v = leaves(dim=16)[0][..., :8]  # here, verified
    learn(strided_kernel(load=as_dense)(q, k, v))


def faulty_forward_cannot_view():
    """the kernel raises: its forward pass works only with k contiguous"""
    q, _, v = leaves()
    k = leaves(queries=2, heads=12)[0].transpose(1, 2)  # here, verified
    learn(strided_kernel(load=flattened)(q, k, v))


def faulty_backward_alone_reads_inputs_as_dense():
    """its backward pass works only with q, k and v contiguous"""
    q, k, v = (x.transpose(1, 2) for x in leaves(queries=2, heads=12))  # here, verified
    learn(strided_kernel(reload=as_dense)(q, k, v))


def faulty_dense_tensor_nested():
    """backward of as_nested_tensor\\(dense\\) reads it as contiguous"""
    q, k, v = (torch.nested.as_nested_tensor(x) for x in leaves())  # here, verified
    learn(torch.stack(attend(q, k, v).unbind()))


def faulty_other_mistake_with_a_strided_gradient():
    """wrong-gradient: gradients are wrong"""
    learn(merged(strided_kernel(lambda grad, out: grad * 2)(*leaves())))  # here, verified


def healthy_kernel_that_follows_strides():
    learn(merged(strided_kernel()(*split_heads())))


def healthy_gradient_copied_in_backward():
    learn(merged(strided_kernel(lambda grad, out: like(grad.contiguous(), out))(*leaves())))


def healthy_gradient_copied_by_a_hook():
    out = rocm_flash(2)
    out.register_hook(lambda grad: grad.contiguous())
    learn(out.transpose(0, 1).reshape(12, -1))


def healthy_gradient_made_like_the_output():
    out = strided_kernel(like, emit=token_major)(*leaves())
    strides = out.stride()
    out.register_hook(lambda grad: grad.new_empty_strided(grad.shape, strides).copy_(grad))
    out = out.permute(2, 0, 1, 3).flatten(2)
    learn(out)


def healthy_kernel_that_is_given_the_layout_it_assumes():
    def as_token_major(tensor):
        return tensor.as_strided(tensor.shape, (192, 8, 16, 1))

    learn(strided_kernel(load=as_token_major, reload=as_token_major)(*split_heads()))


def healthy_fallback_after_a_refusal():
    inputs = split_heads()
    try:
        out = strided_kernel(load=flattened)(*inputs)
    except RuntimeError:
        out = attend(*inputs)
    learn(out)


def healthy_strided_gradients_under_pytorch():
    out = attend(*split_heads())
    learn(merged(torch.cat([out, out], 2)))
    attend(*leaves()).sum().backward()


def unexplained_exception_that_does_not_come_again():
    failures = [RuntimeError("compiling _bwd(Q, stride_qz) failed: the cache is locked")] * 2

    def fail_at_first(grad, _):
        if failures:
            raise failures.pop()
        return grad

    learn(merged(strided_kernel(fail_at_first)(*leaves())))


def unexplained_view_of_another_tensor():
    learn(merged(strided_kernel(lambda grad, out: flattened(token_major(out)))(*leaves())))
