import torch
from torch import nn

from whole_models import (
    Model,
    angles,
    attend,
    classify,
    heads_of,
    joined,
    padded,
    predict_next,
    rotate,
    tokens,
)


def halves(x):
    a, b = x.chunk(2, -1)
    return torch.cat([-b, a], -1)


def faulty_angles_for_neighbours_with_halves():
    """depend on absolute position"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        angle = angles(torch.arange(x.size(1))).repeat_interleave(2, -1)
        q, k = (each * angle.cos() + halves(each) * angle.sin() for each in (q, k))  # here
        scores = (q @ k.mT / 8**0.5).masked_fill(torch.ones(14, 14).triu(1) > 0, -torch.inf)
        return joined(scores.softmax(-1) @ v)
    predict_next(Model(mix))


def faulty_only_the_queries():
    """only one of q and k is rotated"""
    angle = angles(torch.arange(64)).repeat(1, 2)
    cos, sin = angle.cos(), angle.sin()

    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        q = q * cos[:14] + halves(q) * sin[:14]  # here
        return joined(attend(q, k, v, is_causal=True))
    predict_next(Model(mix))


def faulty_positions_in_bfloat16():
    """same rotation, in a run of positions that ends at 4,096. Positions or angles are held in bfloat16"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        positions = torch.arange(x.size(1), dtype=torch.bfloat16)  # here
        return joined(attend(rotate(q, positions), rotate(k, positions), v, is_causal=True))
    model = Model(mix)
    model.max_seq_len = 4096
    predict_next(model)


def faulty_stored_table_from_bfloat16():
    """same rotation, in a run of positions that ends at 2,048"""
    table = torch.polar(torch.ones(2048, 4), angles(torch.arange(2048).bfloat16()))

    def turned(x):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * table[: x.size(2)]).flatten(-2)  # here

    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        return joined(attend(turned(q), turned(k), v, is_causal=True))
    predict_next(Model(mix))


def faulty_table_along_the_heads():
    """every token has the same rotation"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        angle = angles(torch.arange(q.size(1))).repeat(1, 2)[:, None]
        q, k = (each * angle.cos() + halves(each) * angle.sin() for each in (q, k))  # here
        return joined(attend(q, k, v, is_causal=True))
    predict_next(Model(mix))


def _rotary(positions_of, **options):
    def mix(layer, x, **inputs):
        q, k, v = heads_of(layer.qkv(x))
        positions = positions_of(x, **inputs)
        return joined(attend(rotate(q, positions), rotate(k, positions), v, **options))
    return mix


def healthy_up_to_a_long_length():
    model = Model(_rotary(lambda x, **_: torch.arange(x.size(1)) / 4, is_causal=True))
    model.max_seq_len = 131072
    with torch.autocast("cpu", torch.bfloat16):
        predict_next(model)


def healthy_beside_learned_positions_that_are_shorter():
    def mix(layer, x, **_):
        positions = torch.arange(x.size(1))
        return _rotary(lambda *_, **__: positions, is_causal=True)(layer, x + layer.learned(positions))
    model = Model(mix, learned=lambda: nn.Embedding(14, 16))
    model.max_seq_len = 4096
    predict_next(model)


def healthy_padding_that_repeats_a_position():
    mix = _rotary(lambda x, ids, **_: ((ids > 0).cumsum(1) * (ids > 0))[:, None], is_causal=True)
    predict_next(Model(mix), padded((14, 5, 6)))


def healthy_rows_and_columns():
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        at = torch.arange(x.size(1))
        angle = torch.cat([angles(at // 3, 4), angles(at % 3, 4)], -1).repeat(1, 2)
        return joined(attend(*(each * angle.cos() + halves(each) * angle.sin() for each in (q, k)), v))
    classify(Model(mix), tokens(2, 9))


def healthy_sinusoids_added_to_queries_and_keys():
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        angle = angles(torch.arange(x.size(1)))
        table = torch.cat([angle.cos(), angle.sin()], -1)
        return joined(attend(q + table, k + table, v, is_causal=True))
    predict_next(Model(mix))


def healthy_queries_scaled_by_the_logarithm_of_their_position():
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        at = torch.arange(x.size(1))
        return joined(attend(rotate(q, at) * (at + 2).log()[:, None], rotate(k, at), v, is_causal=True))
    predict_next(Model(mix))
