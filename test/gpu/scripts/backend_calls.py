"""Ordinary calls on one CUDA backend, in every dtype and form that it takes. Each has a site."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKEND, DTYPES = {
    "flash": (SDPBackend.FLASH_ATTENTION, ["float16", "bfloat16"]),
    "efficient": (SDPBackend.EFFICIENT_ATTENTION, ["float32", "float16", "bfloat16"]),
    "cudnn": (SDPBackend.CUDNN_ATTENTION, ["float16", "bfloat16"]),
    "math": (SDPBackend.MATH, ["float32", "float16", "bfloat16"]),
}[sys.argv[1]]
# More than one tile of keys on every backend.
LENGTH = 136
FORMS = {
    "plain": {},
    "causal": {"causal": True},
    "cross": {"queries": 37},
    "wide": {"dim": 128, "samples": 1},
    "odd_dim": {"dim": 40, "causal": True},
    "grouped": {"grouped": True, "causal": True},
    "padding": {"mask": "padding"},
    "bias": {"mask": "bias"},
    "learned_bias": {"mask": "learned"},
    "dropout": {"dropout": 0.1},
    "dropout_causal": {"dropout": 0.25, "causal": True},
    "dropout_cross": {"dropout": 0.25, "queries": 37},
    "dropout_wide": {"dropout": 0.25, "dim": 128, "samples": 1},
    "dropout_grouped": {"dropout": 0.25, "grouped": True},
    "dropout_padding": {"dropout": 0.25, "mask": "padding"},
}


def mask_of(kind, queries, dtype):
    if kind == "padding":
        lengths = torch.tensor([LENGTH, 50], device="cuda").view(2, 1, 1, 1)
        return torch.arange(LENGTH, device="cuda") < lengths
    shape = (1, 1, queries, LENGTH)
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=kind == "learned")


def arguments(
    dtype, samples=2, queries=LENGTH, dim=32, grouped=False, mask=None, dropout=0.0, causal=False
):
    heads, shared = (4, 2) if grouped else (2, 2)
    q, k, v = (
        torch.randn(samples, *size, dim, dtype=dtype, device="cuda", requires_grad=True)
        for size in ((queries, heads), (LENGTH, shared), (LENGTH, shared))
    )
    inputs = [each.transpose(1, 2) for each in (q, k, v)]
    return (*inputs, mask and mask_of(mask, queries, dtype), dropout, causal), grouped


def is_taken(args, grouped):
    try:
        return torch._fused_sdp_choice(*args, enable_gqa=grouped) == int(BACKEND)
    except RuntimeError:
        return False


class Site(nn.Module):
    def forward(self, args, grouped):
        return F.scaled_dot_product_attention(*args, enable_gqa=grouped)


class Sites(nn.ModuleDict):
    def forward(self, name, *call):
        return self[name](*call)


torch.manual_seed(0)
sites = Sites({f"{dtype}_{form}": Site() for dtype in DTYPES for form in FORMS})
with sdpa_kernel(BACKEND):
    for name in sites:
        dtype, form = name.split("_", 1)
        call = arguments(getattr(torch, dtype), **FORMS[form])
        if is_taken(*call):
            out = sites(name, *call)
            out.backward(torch.randn_like(out))
