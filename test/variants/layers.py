"""The docstring of each is its line under "Attention layers"."""

import torch
from torch import nn

from parts import INF, future, learn
from whole_models import Model, attend, heads_of, joined, padded, predict_next, rotate, tokens


def healthy_module_that_scales_its_queries():
    """MultiheadAttention: not causal; padding hidden; 2 heads of 8; scale 1/sqrt(d)"""
    x = torch.randn(3, 14, 16)
    learn(nn.MultiheadAttention(16, 2, batch_first=True)(x, x, x, key_padding_mask=padded() == 0)[0])


def healthy_queries_scaled_before_their_rotation():
    """layers.{0-2}: causal; no padding hidden; 2 heads of 8; scale 1/sqrt(d)"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        scores = rotate(q / 8**0.5, torch.arange(14)) @ rotate(k, torch.arange(14)).mT
        return joined(scores.masked_fill(future(14), -INF).softmax(-1) @ v)
    predict_next(Model(mix, mix, mix))


def healthy_window_with_shared_keys_and_no_scale():
    """layers.0: causal; window of 4; no padding hidden; 2 heads of 8, sharing 1 key head; scale 1, which is 2.8 × 1/sqrt(d)"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        return joined(attend(q, k[:, :1], v[:, :1], (~future(14)).triu(-3), scale=1, enable_gqa=True))
    predict_next(Model(mix))


def healthy_blocks_that_see_themselves():
    """layers.0: not causal; no padding hidden; documents apart; 2 heads of 8; scale 1/sqrt(d)"""
    def mix(layer, x, **_):
        own = torch.tensor([0] * 5 + [1] * 3 + [2] * 6)
        return joined(attend(*heads_of(layer.qkv(x)), own[:, None] == own))
    learn(Model(mix)(tokens()))
