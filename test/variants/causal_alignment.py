import torch
from torch.nn.attention.bias import causal_lower_right

from parts import INF, attend, future, learn, leaves, project


def faulty_flag_while_decoding():
    """no query sees the last 11 keys"""
    with torch.no_grad():
        attend(*leaves(1, 12), is_causal=True)  # here


def faulty_corner_of_a_stored_triangle():
    """no query sees the last 7 keys"""
    q, k, v = leaves(5, 12)
    learn((q @ k.mT).masked_fill(future(20)[:5, :12], -INF).softmax(-1) @ v)  # here


def faulty_latents_taken_from_the_end():
    """lines query 0 up with key 0"""
    q, k, v = leaves()
    learn(attend(q[:, :, -4:], k, v, is_causal=True))  # here


def faulty_offset_that_forgets_a_prefix():
    """lines query 0 up with key 4"""
    learn(attend(*leaves(5, 12), torch.ones(5, 12, dtype=torch.bool).tril(4)))  # here


def faulty_flag_on_every_chunk():
    """3 chunks against the same keys"""
    q, k, v = leaves()
    learn(torch.cat([attend(chunk, k, v, is_causal=True) for chunk in q.split(4, 2)], 2))  # here


def faulty_bottom_right_on_every_chunk():
    """each chunk's triangle starts at key 8"""
    (q, k, v), corner = leaves(), causal_lower_right(4, 12)
    learn(torch.cat([attend(chunk, k, v, corner) for chunk in q.split(4, 2)], 2))  # here


def healthy_cross_attention_that_waits():
    q, k = (project(torch.randn(3, length, 16))[0] for length in (5, 12))
    learn(attend(q, k, k, torch.ones(5, 12, dtype=torch.bool).tril(2)))


def healthy_bottom_right():
    learn(attend(*leaves(5, 12), causal_lower_right(5, 12)))
    learn(attend(*leaves(1, 12)))


def healthy_first_fill_of_a_static_cache():
    q, k, v = leaves(5)
    for make in (torch.zeros, torch.empty):
        keys, values = make(3, 2, 12, 8).zero_(), make(3, 2, 12, 8).zero_()
        keys[:, :, :5], values[:, :, :5] = k, v
        learn(attend(q, keys, values, is_causal=True))


def healthy_queries_in_chunks():
    q, k, v = leaves()
    chunks = [attend(q[:, :, at : at + 4], k, v, ~future()[at : at + 4]) for at in (0, 4, 8)]
    learn(torch.cat(chunks, 2))


def healthy_chunks_of_which_only_the_first_is_kept():
    positions = torch.arange(16.0)
    bias = (positions - positions[:, None]).masked_fill(positions > positions[:, None], -INF)
    for mask in [torch.ones(16, 16).bool()] * 8 + [bias]:
        q, k, v = leaves(16)
        chunks = [attend(q[:, :, at : at + 5], k, v, mask[at : at + 5]) for at in range(0, 16, 5)]
        learn(torch.cat(chunks, 2))
