"""Writes files for `attnscope replay`, each with PyTorch's float64 results beside it."""

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.nn.attention.bias import causal_lower_right

torch.manual_seed(0)


def tensors(dtype=torch.float32, heads=4, kv_heads=4, queries=37, keys=53, dim=24, value_dim=24):
    shapes = {
        "q": (heads, queries, dim),
        "k": (kv_heads, keys, dim),
        "v": (kv_heads, keys, value_dim),
        "grad_out": (heads, queries, value_dim),
    }
    return {name: torch.randn(2, *shape).to(dtype) for name, shape in shapes.items()}


def write(name, given, attend):
    save_file(given, f"{name}.safetensors", metadata={"format": "pt"})
    leaves = {
        role: given[role].double().requires_grad_()
        for role in ("q", "k", "v", "mask")
        if role in given and given[role].is_floating_point()
    }
    out = attend(*leaves.values())
    out.backward(given["grad_out"].double())
    results = {"out": out, **{f"d{role}": leaf.grad for role, leaf in leaves.items()}}
    save_file({n: t.detach().contiguous() for n, t in results.items()}, f"{name}.expected")


def sdpa(**options):
    return lambda *inputs: F.scaled_dot_product_attention(*inputs, enable_gqa=True, **options)


write("plain", tensors(), sdpa())
write("grouped", tensors(torch.float16, kv_heads=2, value_dim=7), sdpa(is_causal=True, scale=0.3))
padding = torch.rand(2, 1, 1, 53) > 0.3
write("padded", {**tensors(torch.bfloat16), "mask": padding}, sdpa(attn_mask=padding))
write("biased", {**tensors(), "mask": torch.randn(4, 37, 53)}, sdpa())
write("row-bias", {**tensors(), "mask": torch.randn(53)}, lambda *x: sdpa()(*x[:3], x[3][None]))
write("cached", tensors(), sdpa(attn_mask=causal_lower_right(37, 53)))

slopes, offsets = torch.tensor([0.5, 0.25, 0.125, 0.0625]), torch.tensor([0, 11, 40])
blocks, keep = torch.rand(4, 3, 3) > 0.3, torch.rand(2, 4, 40, 40) > 0.25
blocks |= torch.eye(3, dtype=torch.bool)


def everything(q, k, v):
    position = torch.arange(40)
    ahead = position - position[:, None]
    visible = ((position >= 11) == (position[:, None] >= 11)) & (ahead >= -20) & (ahead <= 2)
    visible = visible & blocks[:, position // 16][:, :, position // 16]
    scores = 3 * torch.tanh(q @ k.mT / 24**0.5 / 3) - slopes[:, None, None] * ahead.abs()
    return (scores.masked_fill(~visible, -torch.inf).softmax(-1) * keep / 0.75) @ v


extras = {"alibi_slopes": slopes, "block_mask": blocks, "keep": keep}
extras |= {"cu_seqlens_q": offsets.int(), "cu_seqlens_k": offsets}
write("everything", {**tensors(queries=40, keys=40), **extras}, everything)

good = tensors()
spoiled = good["k"].clone()
spoiled[1, 2, 30, 5] = torch.nan
for name, changes in {
    "no-grad": {"grad_out": None, "dout": good["grad_out"]},
    "three-axes": {"q": good["q"][0]},
    "narrow-k": {"k": good["k"][..., :16]},
    "short-v": {"v": good["v"][:, :, :50]},
    "turned-grad": {"grad_out": good["grad_out"].transpose(1, 2)},
    "three-heads": {"k": good["k"][:, :3], "v": good["v"][:, :3]},
    "half-v": {"v": good["v"].half()},
    "integer-mask": {"mask": torch.ones(37, 53, dtype=torch.int64)},
    "turned-mask": {"mask": torch.ones(53, 37)},
    "empty": {"k": good["k"][:, :, :0]},
    "overrun": {"cu_seqlens_q": torch.tensor([0, 38]), "cu_seqlens_k": torch.tensor([0, 53])},
    "misnamed-mask": {"attn_mask": padding},
    "overflowing-scores": {"q": good["q"] * 1e30, "k": good["k"] * 1e30},
    "overflowing-half": {n: (t * (1 if n in "qk" else 1000)).half() for n, t in good.items()},
    "nan": {"k": spoiled},
    "huge-scores": {"q": good["q"] * 4e4, "k": good["k"] * 4e4},
}.items():
    merged = {n: t.contiguous().clone() for n, t in {**good, **changes}.items() if t is not None}
    save_file(merged, f"{name}.safetensors")
