"""Right attention, written in many ways. Running this file would train."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

CAP = 20.0


def math_backend(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )


def flash_backend(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )


def like_flash_attn(q, k, v, dropout_p=0.1, softmax_scale=None, causal=False, window_size=(-1, -1)):
    if q.dtype == torch.float32 or q.size(-1) % 8:
        raise ValueError("only 16-bit heads whose width is a multiple of 8")
    distance = torch.arange(k.size(1)) - torch.arange(k.size(1) - q.size(1), k.size(1))[:, None]
    left, right = (side if side >= 0 else math.inf for side in window_size)
    visible = (distance >= -left) & (distance <= (0 if causal else right))
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    out = F.scaled_dot_product_attention(
        q, k, v, visible, dropout_p, scale=softmax_scale, enable_gqa=True
    )
    return out.transpose(1, 2), None


def with_required_mask(Q, K, V, mask):
    scores = Q @ K.mT / math.sqrt(Q.size(-1))
    return scores.masked_fill(mask == 0, torch.finfo(scores.dtype).min).softmax(-1) @ V


def unscaled_with_bias(q, k, v, bias=None, key_padding_mask=None):
    scores = q @ k.mT + (0 if bias is None else bias)
    if key_padding_mask is not None:
        scores = scores.masked_fill(key_padding_mask[:, None, None, :], -math.inf)
    return scores.float().softmax(-1).to(v.dtype) @ v


class MergedHeads(nn.Module):
    def __init__(self, num_heads, window=100):
        super().__init__()
        self.heads, self.window = num_heads, window

    def forward(self, q, k, v):
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (q, k, v))
        assert q.size(2) == k.size(2), "self-attention only"
        scores = CAP * torch.tanh(q.float() @ k.float().mT * q.size(-1) ** -0.5 / CAP)
        band = torch.ones_like(scores, dtype=torch.bool).tril().triu(1 - self.window)
        out = scores.masked_fill(~band, -math.inf).softmax(-1).to(v.dtype) @ v
        return out.transpose(1, 2).flatten(2)


def packed(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k):
    out = q.new_zeros(*q.shape[:2], v.size(2))
    for at in range(len(cu_seqlens_q) - 1):
        rows, columns = (
            slice(*each[at : at + 2].tolist()) for each in (cu_seqlens_q, cu_seqlens_k)
        )
        if rows.stop > rows.start:
            one = (each.transpose(0, 1) for each in (q[rows], k[columns], v[columns]))
            out[rows] = F.scaled_dot_product_attention(*one, enable_gqa=True).transpose(0, 1)
    return out


def half_inside(q, k, v):
    return F.scaled_dot_product_attention(q.half(), k.half(), v.half()).to(q.dtype)


@torch.no_grad()
def forward_only(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


raise SystemExit("a test of one kernel must not run the rest of its file")
