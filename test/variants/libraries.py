"""Libraries' kernels and operators. A healthy one has its gradients compared, or what it names."""

import importlib.util
import inspect
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import varlen

import flash_attn
import flash_attn_interface as third
from flash_attn.cute import interface as fourth
from parts import learn, leaves, projected


def tokens_first(*arguments, dtype=torch.float32, **options):
    return [x.transpose(1, 2).to(dtype) for x in leaves(*arguments, **options)]


def call(function, *tensors, **options):
    """The library's wrappers pass every argument by position."""
    bound = inspect.signature(function.forward).bind(None, *tensors, **options)
    bound.apply_defaults()
    out = function.apply(*bound.args[1:])
    return out[0] if isinstance(out, tuple) else out


def from_the_hub():
    """Imports it as the `kernels` package does."""
    name, folder = "_flash_attn3_cuda_0f52d9d", Path(flash_attn.__file__).with_name("hub_build")
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name].FlashAttnFunc


def plain(q, k, v):
    return (q @ k.mT * q.size(-1) ** -0.5).softmax(-1) @ v


def keep_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:3])


def pull_back(ctx, incoming):
    return torch.func.vjp(plain, *ctx.saved_tensors)[1](incoming)


def healthy_flash_attn_2():
    q, (_, k, v) = tokens_first(5, heads=4)[0], tokens_first(9)
    learn(flash_attn.FlashAttnFunc.apply(q, k, v, 0, 0.2, True, (3, -1), 4.0, torch.rand(4)))
    learn(flash_attn.FlashAttnKVPackedFunc.apply(q, torch.stack([k, v], 2), 0, None, False))
    qkv, offsets = torch.randn(12, 3, 2, 8, requires_grad=True), torch.tensor([0, 5, 6, 12])
    learn(flash_attn.FlashAttnVarlenQKVPackedFunc.apply(qkv, offsets, 6, 0, None, True))


def faulty_flash_attn_given_heads_first():
    """axis-order: the tokens are treated as a batch"""
    q, k, v = nn.Linear(4, 48)(torch.randn(3, 9, 4)).view(3, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
    learn(flash_attn.FlashAttnFunc.apply(q, k, v, 0, None, False))  # here


def faulty_flash_attn_with_more_queries():
    """causal-alignment: the first 4 queries see no key"""
    learn(flash_attn.FlashAttnFunc.apply(*tokens_first(9, 5), 0, None, True))  # here


def healthy_flash_attn_3():
    qkv = torch.randn(3, 9, 8, 8, requires_grad=True)
    learn(call(third.FlashAttnQKVPackedFunc, qkv, None, True, num_heads_q=4, softcap=3.0))
    q, k, v = (torch.randn(n, 2, 8, requires_grad=True) for n in (9, 14, 14))
    offsets = torch.tensor([0, 4, 9]), torch.tensor([0, 6, 14])
    learn(third.FlashAttnVarlenFunc.apply(q, k, v, *offsets, None, None, 5, 8, 0.3, True))


def healthy_sinks():
    sinks = torch.tensor([2.0, -1.0, 0.0, 9.0], requires_grad=True)
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        q, (_, k, v) = tokens_first(40, heads=4, dtype=dtype)[0], tokens_first(40, dtype=dtype)
        form = {"causal": True, "window_size": (7, None), "learnable_sink": sinks}
        learn(call(fourth.FlashAttnFunc, q, k, v, **form))


def healthy_hub_build_with_frozen_sinks():
    learn(call(from_the_hub(), *tokens_first(), None, True, s_aux=torch.ones(2)))


def faulty_hub_build_whose_sinks_never_train():
    """no-gradient: the sinks require a gradient"""
    rest = (None, None, None, None, (-1, -1), 0.0, 1, None, False, 0, nn.Parameter(torch.ones(2)))
    learn(from_the_hub().apply(*tokens_first(), None, True, *rest, 1, 0)[0])  # here


def with_sinks(spoil=lambda gradient: gradient, is_used=True):
    class SinkAttention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, sinks):
            def compute(q, k, v, sinks):
                return flash_attn.attention(q, k, v, s_aux=sinks if is_used else None)

            return flash_attn.run(ctx, compute, q, k, v, sinks)

        @staticmethod
        def backward(ctx, incoming):
            *gradients, of_sinks = ctx.pull_back(incoming)
            return *gradients, spoil(of_sinks)

    return SinkAttention


def healthy_own_kernel_with_sinks():
    learn(with_sinks().apply(*tokens_first(), nn.Parameter(torch.tensor([1.0, 2.0]))))


def healthy_mask_mod():
    def same_block(sample, head, query, key, lengths, tensors):
        return query // 4 == key // 4

    learn(call(fourth.FlashAttnFunc, *tokens_first(), mask_mod=same_block))


def healthy_score_mod():
    def nearer(score, sample, head, query, key, lengths, tensors):
        return score - 0.2 * (query - key).abs()

    learn(call(fourth.FlashAttnFunc, *tokens_first(), causal=True, score_mod=nearer))


def faulty_score_mod_with_a_wrong_derivative():
    """wrong-gradient: leaves out the soft cap's derivative"""

    def capped(score, *_):
        return score + (score.tanh() - score).detach()

    rest = (None, None, None, False, (None, None), None, 0.0, 1, None, False, capped)
    learn(fourth.FlashAttnFunc.apply(*tokens_first(), *rest)[0])  # here, verified


def healthy_caches():
    """output"""
    q, k, v = torch.randn(3, 2, 4, 8), *torch.randn(2, 3, 2, 2, 8)
    lengths = torch.tensor([5, 0, 9], dtype=torch.int32)
    caches, slots = torch.randn(2, 4, 12, 2, 8), torch.tensor([3, 0, 2])
    form = {"cache_seqlens": lengths, "causal": True}
    flash_attn.flash_attn_with_kvcache(q, *caches, k, v, cache_batch_idx=slots, **form)
    flash_attn.flash_attn_with_kvcache(q, *caches[:, :3], window_size=(4, 0))
    pages, table = torch.randn(2, 9, 4, 2, 8), torch.tensor([[8, 1, -1], [2, 99, 0], [7, 3, 5]])
    third.flash_attn_with_kvcache(q, *pages, k, v, page_table=table, **form)


def varlen_on_the_cpu(scale_of_dk=1):
    """PyTorch's own operators and autograd formula, with CPU kernels in place of CUDA's."""

    def compute(q, k, v, cu_seq_q, cu_seq_k, causal, scale, window):
        form = {"softmax_scale": scale, "causal": causal, "window_size": window or (-1, -1)}
        offsets = {"cu_seqlens_q": cu_seq_q, "cu_seqlens_k": cu_seq_k}
        return flash_attn.compute({"q": q, "k": k, "v": v, **offsets, **form})

    @torch.library.register_kernel("torch_attn::_varlen_attn", "cpu")
    def forward(q, k, v, cu_q, cu_k, _q, _k, causal=False, scale=None, window=None, *_):
        return compute(q, k, v, cu_q, cu_k, causal, scale, window), q[..., 0] * 0, torch.zeros(2)

    def backward(incoming, q, k, v, _o, _l, cu_q, cu_k, _q, _k, causal, _r, scale, window):
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_() for x in (q, k, v)]
            out = compute(*inputs, cu_q, cu_k, causal, scale, window)
        dq, dk, dv = torch.autograd.grad(out, inputs, incoming)
        return dq, dk * scale_of_dk, dv

    # Below the dispatcher's autograd keys, a kernel could not differentiate.
    torch.ops.torch_attn._varlen_attn_backward = backward
    return [torch.randn(14, heads, 8, requires_grad=True) for heads in (4, 2, 2)]


OFFSETS = (torch.tensor([0, 5, 6, 14], dtype=torch.int32),) * 2


def healthy_varlen():
    inputs = varlen_on_the_cpu()
    for window in ((-1, -1), (-1, 0), (2, 1)):
        learn(varlen.varlen_attn(*inputs, *OFFSETS, 8, 8, window_size=window, enable_gqa=True))


def faulty_varlen_backward():
    """wrong-gradient: dK"""
    learn(varlen.varlen_attn(*varlen_on_the_cpu(2), *OFFSETS, 8, 8, enable_gqa=True))  # here, verified


def healthy_custom_op():
    @torch.library.custom_op("mine::fused", mutates_args=())
    def fused(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return plain(query, key, value)

    fused.register_autograd(pull_back, setup_context=keep_inputs)
    learn(fused(*leaves()))
    learn(torch.ops.mine.fused(*leaves()))


def faulty_custom_op():
    """wrong-gradient: dK"""

    @torch.library.custom_op("mine::fused", mutates_args=())
    def fused(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return plain(a, b, c)

    def backward(ctx, incoming):
        dq, dk, dv = pull_back(ctx, incoming)
        return dq, 2 * dk, dv

    fused.register_autograd(backward, setup_context=keep_inputs)
    learn(fused(*leaves()))  # here, verified


def faulty_operator_of_a_library():
    """wrong-gradient: dV"""
    library = torch.library.Library("mine", "DEF")
    library.define("attend(Tensor q, Tensor k, Tensor v) -> Tensor")
    library.impl("attend", plain, "CPU")

    def backward(ctx, incoming):
        return *pull_back(ctx, incoming)[:2], incoming

    torch.library.register_autograd("mine::attend", backward, setup_context=keep_inputs)
    learn(torch.ops.mine.attend.default(*leaves()))  # here


def operator_with_logsumexp_first(factor):
    @torch.library.custom_op("mine::lse_first", mutates_args=())
    def attend(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return (q @ k.mT * q.size(-1) ** -0.5).logsumexp(-1), plain(q, k, v)

    def backward(ctx, _, incoming):
        dq, dk, dv = pull_back(ctx, incoming)
        return dq, dk * factor, dv

    attend.register_autograd(backward, setup_context=keep_inputs)
    return attend


def healthy_operator_with_logsumexp_first():
    learn(operator_with_logsumexp_first(1)(*leaves())[1])


def faulty_operator_with_logsumexp_first():
    """wrong-gradient: dK is wrong by a constant factor of 3"""
    learn(operator_with_logsumexp_first(3)(*leaves())[1])  # here, verified


def faulty_own_kernel_with_half_the_gradient_of_its_sinks():
    """wrong-gradient: the gradient of 2 sinks of 2 is wrong"""
    learn(with_sinks(lambda each: each / 2).apply(*tokens_first(), nn.Parameter(torch.ones(2))))  # here


def faulty_own_kernel_that_ignores_its_sinks():
    """wrong-output: without the sinks that it was given"""
    learn(with_sinks(is_used=False).apply(*tokens_first(), nn.Parameter(torch.ones(2))))  # here


def healthy_operator_that_only_prepares_its_inputs():
    @torch.library.custom_op("mine::norm_and_rotate", mutates_args=())
    def prepare(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return 2 * q, 3 * k, v.clone()

    prepare.register_autograd(lambda _, dq, dk, dv: (2 * dq, 3 * dk, dv))
    learn(F.scaled_dot_product_attention(*prepare(*leaves())))


def healthy_named_overload_that_returns_a_list():
    library = torch.library.Library("mine", "DEF")
    library.define("attend.listed(Tensor q, Tensor k, Tensor v) -> Tensor[]")
    library.impl("attend.listed", lambda *inputs: [plain(*inputs)], "CPU")

    def backward(ctx, incoming):
        return pull_back(ctx, incoming[0])

    torch.library.register_autograd("mine::attend.listed", backward, setup_context=keep_inputs)
    learn(torch.ops.mine.attend(*leaves())[0])


def healthy_kernel_that_drops_weights_by_its_own_seed():
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, dropout_p, seed):
            drawn = torch.rand(3, 2, 12, 12, generator=torch.Generator().manual_seed(seed))
            kept = (drawn > dropout_p) / (1 - dropout_p)
            return flash_attn.run(ctx, lambda q, k, v: (q @ k.mT / 3).softmax(-1) * kept @ v, q, k, v)

        @staticmethod
        def backward(ctx, incoming):
            return *ctx.pull_back(incoming), None, None

    learn(Attention.apply(*leaves(), 0.2, 7))


def healthy_cache_with_packed_queries():
    """nothing"""
    third.with_cache = lambda named: named["q"]
    offsets = {"cu_seqlens_q": torch.tensor([0, 2, 5]), "max_seqlen_q": 3}
    third.flash_attn_with_kvcache(torch.randn(5, 2, 8), *torch.randn(2, 2, 9, 2, 8), **offsets)


def healthy_sinks_by_hand():
    q, k, v = projected()
    sinks = nn.Parameter(torch.tensor([2.0, -1.0])).view(1, 2, 1, 1).expand(3, 2, 12, 1)
    scores = torch.cat([q @ k.mT * 0.3 + torch.full((12, 12), -1e30).triu(1), sinks], -1)
    weights = (scores - scores.max(-1, keepdim=True).values).softmax(-1)
    learn(weights[..., :-1] @ v)
    q, k, v = leaves()
    learn(torch.cat([torch.zeros(3, 2, 12, 1), q @ k.mT * 0.3], -1).softmax(-1)[..., 1:] @ v)


def healthy_sinks_by_hand_that_are_cut_elsewhere():
    """nothing"""
    q, k, v = leaves()
    learn(torch.cat([q @ k.mT * 0.3, torch.zeros(3, 2, 12, 1)], -1).softmax(-1)[..., 1:] @ v)


def faulty_sink_that_is_nan():
    """nonfinite-input: NaN is already in the sinks"""
    rest = (None, None, None, False, (None, None), torch.tensor([1.0, torch.nan]))
    learn(fourth.FlashAttnFunc.apply(*tokens_first(), *rest)[0])  # here


def healthy_operator_whose_logsumexp_is_used():
    """output"""

    def both(q, k, v):
        return plain(q, k, v), (q @ k.mT * 8**-0.5).logsumexp(-1, keepdim=True)

    @torch.library.custom_op("mine::attend", mutates_args=())
    def attend(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        return both(q, k, v)

    def backward(ctx, *incoming):
        return torch.func.vjp(both, *ctx.saved_tensors)[1](incoming)

    attend.register_autograd(backward, setup_context=keep_inputs)
    out, logsumexp = attend(*leaves())
    learn(out * logsumexp.sigmoid())
