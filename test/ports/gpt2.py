"""A plain GPT-2 with no modules: functions over a checkpoint's tensors."""

from functools import partial

import torch
from torch.nn import functional as F


def norm(x, weights, name):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-5)


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attention(x, weights, layer, heads):
    batch, length, width = x.shape
    q, k, v = linear(x, weights, f"h.{layer}.attn.c_attn").chunk(3, dim=-1)
    q, k, v = (each.reshape(batch, length, heads, -1).transpose(1, 2) for each in (q, k, v))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    joined = mixed.transpose(1, 2).reshape(batch, length, width)
    return linear(joined, weights, f"h.{layer}.attn.c_proj")


def logits(config, weights, ids):
    positions = torch.arange(ids.size(1))
    x = weights["wte.weight"][ids] + weights["wpe.weight"][positions]
    for layer in range(config.n_layer):
        x = x + attention(norm(x, weights, f"h.{layer}.ln_1"), weights, layer, config.n_head)
        inner = linear(norm(x, weights, f"h.{layer}.ln_2"), weights, f"h.{layer}.mlp.c_fc")
        inner = F.gelu(inner, approximate="tanh")
        x = x + linear(inner, weights, f"h.{layer}.mlp.c_proj")
    x = norm(x, weights, "ln_f")
    return x @ weights["wte.weight"].T


def load(config, weights):
    own = {name.removeprefix("transformer."): each for name, each in weights.items()}
    return partial(logits, config, own)
