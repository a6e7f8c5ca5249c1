"""Ways to fail. One name fails as a script does; several each fail in a fork, into NAME.txt."""

import atexit
import os
import sys

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


def leaves(*shape, **options):
    return [torch.randn(shape or (1, 2, 12, 8), requires_grad=True, **options) for _ in "qkv"]


def clips():
    items = [torch.randn(2, length, 8, requires_grad=True) for length in (9, 5, 12, 7)]
    return torch.nested.as_nested_tensor(items)


def nested_narrow():
    x = clips().narrow(0, 0, 2)
    F.scaled_dot_product_attention(x, x, x)


def nested_narrow_backward():
    x = clips().narrow(0, 0, 4)
    out = F.scaled_dot_product_attention(x, x, x)
    sum(item.sum() for item in out.unbind()).backward()


def ordinary_split():
    torch.randn(4, 10).split([3, 3, 3], dim=1)


def ordinary_derivative():
    x = torch.rand(3, requires_grad=True)
    torch.igamma(x, x.detach()).sum().backward()


def second_derivative():
    q, k, v = leaves()
    out = F.scaled_dot_product_attention(q, k, v)
    (slope,) = torch.autograd.grad(out.sum(), q, create_graph=True)
    slope.square().sum().backward()


def forward_mode():
    q, k, v = leaves()
    torch.func.jvp(lambda x: F.scaled_dot_product_attention(x, k, v), (q,), (q,))


def flex_on_cpu():
    from torch.nn.attention.flex_attention import flex_attention

    flex_attention(*leaves(1, 1, 128, 16))


def large_scores():
    torch.manual_seed(0)
    q, k, v = leaves(1, 2, 64, 32)
    with torch.autograd.detect_anomaly():
        out = F.scaled_dot_product_attention(q * 1e5, k * 1e5, v)
        out.sum().backward()


def ordinary_nan():
    x = torch.zeros(3, requires_grad=True)
    with torch.autograd.detect_anomaly():
        y = x * float("inf")
        (y * 0).sum().backward()


def empty_row():
    q, k, _ = leaves()
    hidden = torch.full((12, 12), float("-inf")).triu()
    with torch.autograd.detect_anomaly():
        attn = (q @ k.mT + hidden).softmax(-1)
        attn.sum().backward()


def overwritten():
    q, k, v = (x * 1 for x in leaves())
    with torch.autograd.detect_anomaly():
        out = F.scaled_dot_product_attention(q, k, v)
        k[:, :, 0] = 0
        out.sum().backward()


def ordinary_overwritten():
    y = torch.randn(3, requires_grad=True).exp()
    y += 1
    y.sum().backward()


def half_fill():
    attn = torch.randn(4, 4).half()
    attn.masked_fill(attn > 0, -1e9)


def cpu_flash_dropout():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        F.scaled_dot_product_attention(*leaves(), dropout_p=0.1)


def jagged_causal():
    items = [torch.randn(length, 2, 8) for length in (3, 5)]
    x = torch.nested.as_nested_tensor(items, layout=torch.jagged).transpose(1, 2)
    F.scaled_dot_product_attention(x, x, x, is_causal=True)


def on_gpu(dim, dtype):
    return [torch.empty(1, 2, 128, dim, dtype=dtype, device="cuda") for _ in "qkv"]


def cuda_flash_float32():
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        F.scaled_dot_product_attention(*on_gpu(64, torch.float32))


def cuda_fused_odd_heads():
    mask = torch.empty(128, 128, dtype=torch.float16, device="cuda")
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        F.scaled_dot_product_attention(*on_gpu(43, torch.float16), mask)


def cuda_misaligned_bias():
    q, k, v = (x[:, :, :43] for x in on_gpu(64, torch.float16))
    bias = torch.empty(1, 2, 43, 43, dtype=torch.float16, device="cuda")
    torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, False)


def xformers_on_cpu():
    from xformers.ops import memory_efficient_attention

    memory_efficient_attention(*leaves(2, 43, 4, 16))


def xformers_bias():
    from xformers.ops import fmha

    q, k, v = (torch.empty(2, 43, 4, 16, dtype=torch.float16, device="cuda") for _ in "qkv")
    bias = torch.empty(2, 4, 43, 43, dtype=torch.float16, device="cuda")
    fmha.memory_efficient_attention(q, k, v, bias)


def xformers_odd_heads():
    from xformers.ops import fmha

    fmha.memory_efficient_attention(*(x.transpose(1, 2) for x in on_gpu(43, torch.float16)))


def own_kernel():
    import mock_driver

    mock_driver.install(86, 13_000)
    from triton_attention import arguments, attend_tile

    attend_tile[(1,)](*arguments(), 32, 32, num_stages=4)


def nested_transposed():
    x = torch.nested.as_nested_tensor([torch.randn(n, 2, 8) for n in (3, 5)]).transpose(1, 2)
    F.scaled_dot_product_attention(x, x, x)


def nested_narrow_later():
    x = clips().narrow(0, 2, 2)
    F.scaled_dot_product_attention(x, x, x)


def mask_with_causal():
    mask = torch.ones(12, 12, dtype=torch.bool)
    with sdpa_kernel(SDPBackend.MATH):
        F.scaled_dot_product_attention(*leaves(), mask, is_causal=True)


def ordinary_split_in_attention():
    q, k, v = torch.randn(25, 4).split([8, 8, 8])
    F.scaled_dot_product_attention(q, k, v)


def ordinary_fill():
    logits = torch.randn(4, 4).half()
    logits.masked_fill(logits > 0, -1e9)


def ordinary_softmax():
    logits = torch.full((2, 3), float("-inf"), requires_grad=True)
    with torch.autograd.detect_anomaly():
        logits.softmax(-1).sum().backward()


def layer(x, mask, fault):
    scores = x @ x.mT
    scores = scores.masked_fill(mask == 0, -1e9 if fault else float("-inf"))
    weights = scores.softmax(-1)
    if fault == "overwrite":
        weights *= mask
    return weights @ x


def called_as_attention(fault=None, dtype=None):
    attn, x = layer, leaves(dtype=dtype)[0]
    with torch.autograd.detect_anomaly():
        out = attn(x, torch.ones(12, 12).tril(-1), fault)
        out.sum().backward()


def unnamed_empty_row():
    called_as_attention()


def unnamed_overwritten():
    called_as_attention("overwrite")


def unnamed_half_fill():
    called_as_attention("fill", torch.half)


def padded_module():
    x, everything = torch.randn(6, 2, 8), torch.ones(2, 6, dtype=torch.bool)
    with torch.autograd.detect_anomaly():
        out, _ = torch.nn.MultiheadAttention(8, 2)(x, x, x, everything)
        out.sum().backward()


def dense_on_cpu():
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        F.scaled_dot_product_attention(*leaves())


def in_forks(names):
    """Returns only in a fork, with its name. That spares each the import of torch."""
    import torch._dynamo  # noqa: F401 - several would each import it

    for name in names:
        if not (pid := os.fork()):
            os.dup2(os.open(f"{name}.txt", os.O_WRONLY | os.O_CREAT), 2)
            atexit.register(os._exit, 1)  # Tearing torch down takes a second.
            return name
        os.waitpid(pid, 0)
    sys.exit()


if __name__ == "__main__":
    globals()[in_forks(sys.argv[1:]) if len(sys.argv) > 2 else sys.argv[1]]()
