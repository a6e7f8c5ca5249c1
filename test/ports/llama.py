"""A plain Llama, with other names for its layers, and with fused projections."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class RMSNorm(nn.Module):
    def __init__(self, width, epsilon):
        super().__init__()
        self.gain, self.epsilon = nn.Parameter(torch.ones(width)), epsilon

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.epsilon)
        return self.gain * wide.to(x.dtype)


def rotate(x, cos, sin):
    left, right = x.chunk(2, dim=-1)
    return torch.cat([left * cos - right * sin, right * cos + left * sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.dim = config.head_dim
        widths = [self.heads * self.dim, self.kv_heads * self.dim, self.kv_heads * self.dim]
        self.widths = widths
        self.qkv = nn.Linear(config.hidden_size, sum(widths), bias=False)
        self.out = nn.Linear(widths[0], config.hidden_size, bias=False)
        self.has_norms = config.model_type == "qwen3"
        if self.has_norms:
            self.q_norm = RMSNorm(self.dim, config.rms_norm_eps)
            self.k_norm = RMSNorm(self.dim, config.rms_norm_eps)

    def forward(self, x, cos, sin):
        batch, length, _ = x.shape
        q, k, v = self.qkv(x).split(self.widths, dim=-1)
        q = q.view(batch, length, self.heads, self.dim).transpose(1, 2)
        k = k.view(batch, length, self.kv_heads, self.dim).transpose(1, 2)
        v = v.view(batch, length, self.kv_heads, self.dim).transpose(1, 2)
        if self.has_norms:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        k, v = (each.repeat_interleave(self.heads // self.kv_heads, dim=1) for each in (k, v))
        scores = q @ k.transpose(-2, -1)
        scores = scores / math.sqrt(self.dim)
        hidden = torch.ones(length, length, dtype=torch.bool).triu(1)
        scores = scores.masked_fill(hidden, -math.inf)
        mixed = scores.float().softmax(-1).to(v.dtype) @ v
        return self.out(mixed.transpose(1, 2).reshape(batch, length, -1))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.hidden_size
        self.before_attention = RMSNorm(width, config.rms_norm_eps)
        self.attention = Attention(config)
        self.before_mlp = RMSNorm(width, config.rms_norm_eps)
        self.gate_and_up = nn.Linear(width, 2 * config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, width, bias=False)

    def forward(self, x, cos, sin):
        x = x + self.attention(self.before_attention(x), cos, sin)
        gate, up = self.gate_and_up(self.before_mlp(x)).chunk(2, dim=-1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.last_norm = RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        base, dim = config.rope_parameters["rope_theta"], config.head_dim
        self.frequencies = base ** -(torch.arange(0, dim, 2) / dim)

    def forward(self, ids):
        x = self.tokens(ids)
        positions = torch.arange(ids.size(1))
        angles = torch.outer(positions, self.frequencies)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for block in self.blocks:
            x = block(x, cos, sin)
        x = self.last_norm(x)
        return self.head(x)


def load(config, weights):
    """From the weights of transformers' model."""
    own = {
        "tokens.weight": weights["model.embed_tokens.weight"],
        "last_norm.gain": weights["model.norm.weight"],
        "head.weight": weights.get("lm_head.weight", weights["model.embed_tokens.weight"]),
    }
    for layer in range(config.num_hidden_layers):
        prefix = f"model.layers.{layer}."
        theirs = {
            name.removeprefix(prefix).removesuffix(".weight"): each
            for name, each in weights.items()
            if name.startswith(prefix)
        }
        q, k, v = (theirs[f"self_attn.{name}_proj"] for name in "qkv")
        block = {
            "before_attention.gain": theirs["input_layernorm"],
            "attention.qkv.weight": torch.cat([q, k, v]),
            "attention.out.weight": theirs["self_attn.o_proj"],
            "attention.q_norm.gain": theirs.get("self_attn.q_norm"),
            "attention.k_norm.gain": theirs.get("self_attn.k_norm"),
            "before_mlp.gain": theirs["post_attention_layernorm"],
            "gate_and_up.weight": torch.cat([theirs["mlp.gate_proj"], theirs["mlp.up_proj"]]),
            "down.weight": theirs["mlp.down_proj"],
        }
        own |= {f"blocks.{layer}.{name}": each for name, each in block.items() if each is not None}
    model = Llama(config)
    model.load_state_dict(own, assign=True)
    return model
