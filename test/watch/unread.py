"""Attention that runs and cannot be read, and NaN that never passes through attention."""

import torch
from torch import Tensor, nn

from model import Model, attend, batch


def leaves():
    return [torch.randn(2, 2, 6, 8, requires_grad=True) for _ in range(3)]


def plain(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


def custom_operator():
    @torch.library.custom_op("mine::fused", mutates_args=["out"])
    def fused(query: Tensor, key: Tensor, value: Tensor, out: Tensor) -> None:
        out.copy_(plain(query, key, value))

    with torch.no_grad():
        fused(*leaves(), torch.empty(2, 2, 6, 8))


def flash_attn_features():
    def forward(ctx, q, k, v, softmax_scale, causal, mask_mod=None, of_a_later_release=None):
        return plain(q, k, v)

    methods = {"forward": staticmethod(forward), "__module__": "flash_attn.cute.interface"}
    apply = type("FlashAttnFunc", (torch.autograd.Function,), methods).apply
    apply(*leaves(), None, False, None, torch.ones(2))
    apply(*leaves(), None, False, lambda *_: True, 0.5)


def functions_that_are_not_run_again():
    class ModuleAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, module, q, k, v):
            return q + k + v

    class Float8Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            return q.float()

    ModuleAttention.apply(nn.Identity(), *leaves())
    Float8Attention.apply(*(each.detach().to(torch.float8_e4m3fn) for each in leaves()))


def healthy_beside_unread_calls():
    attend(*leaves()).sin().sum().backward()
    custom_operator()
    flash_attn_features()
    functions_that_are_not_run_again()
    with torch.no_grad():
        nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()(torch.randn(2, 6, 8))


def unexplained_only_a_custom_operator():
    custom_operator()


def healthy_beside_other_operators():
    @torch.library.custom_op("mine::rotate", mutates_args=())
    def rotate(q: torch.Tensor, k: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        return (q + k) * angles

    rotate(*leaves())
    torch.ops.aten.addcmul(*leaves())
    attend(*leaves()).sin().sum().backward()


def faulty_kernel_that_takes_a_function():
    class ScoredAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, score_mod):
            return score_mod(q @ k.mT).softmax(-1) @ v

        @staticmethod
        def backward(ctx, incoming):
            return incoming, incoming, incoming, None

    ScoredAttention.apply(*leaves(), lambda scores: scores / 3).sin().sum().backward()


def faulty_outside_attention():
    other = torch.zeros(3, requires_grad=True)
    roots = other.sqrt()  # roots
    (attend(*leaves()).sum() + roots.sum()).backward()


def faulty_outside_attention_beside_a_silenced_finding():
    q, k, v = leaves()
    attend(q * 1e20, k * 1e20, v).sum().backward()  # attnscope: ignore[logit-range]
    faulty_outside_attention()


def faulty_last_update():
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), eps=0)
    model.embed.bias.register_hook(torch.zeros_like)
    model(batch()).backward()
    optimizer.step()


def faulty_after_a_silenced_nan_in_the_same_step():
    q, k, v = leaves()
    with torch.no_grad():
        handled = attend(q * 1e20, k * 1e20, v).nan_to_num()  # attnscope: ignore[logit-range]
    logs = (handled - 9).log()  # logs
    attend(logs, k, v).sum().backward()


def healthy_two_kinds_on_one_line():
    q, k, v = leaves()
    (attend(q, k, v) + (q @ k.mT).softmax(-1) @ v).sin().sum().backward()


def healthy_many_lengths():
    for length in [*range(4, 13), 4]:
        q = torch.randn(1, 2, length, 8, requires_grad=True)
        attend(q, q, q).sin().sum().backward()
