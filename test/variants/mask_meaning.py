import torch
from torch import nn

from parts import INF, attend, embed, future, learn, leaves, padded_ids, project

LENGTHS = [12, 7, 9, 4]


def faulty_hide_convention_in_sdpa():
    """sees only the keys after its own position"""
    learn(attend(*leaves(), attn_mask=future()))  # here


def faulty_keep_convention_in_multihead():
    """sees only the keys after.*As a result, the output is NaN"""
    x = torch.randn(12, 3, 16)
    learn(nn.MultiheadAttention(16, 2)(x, x, x, attn_mask=~future())[0])  # here


def faulty_inverted_triangle_beside_padding():
    """sees only the keys after"""
    ids = padded_ids(LENGTHS)
    layer = nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=True)
    learn(layer(embed(ids), ~future(), ids == 0))  # here


def faulty_inverted_with_its_padding():
    """mask is inverted"""
    ids = padded_ids(LENGTHS)
    hidden = future() | (ids == 0)[:, None, None]
    learn(attend(*project(embed(ids)), hidden))  # here


def faulty_transposed_triangle():
    """causal mask is transposed"""
    q, k, v = leaves()
    learn((q @ k.mT).masked_fill(future().T, -INF).softmax(-1) @ v)  # here


def faulty_inverted_window():
    """every key but itself and its neighbours"""
    at = torch.arange(12)
    learn(attend(*leaves(), (at[:, None] - at).abs() > 2))  # here


def faulty_inverted_padding():
    """padding mask is inverted"""
    ids = padded_ids([10, 7, 9, 4])
    x = embed(ids)
    layer = nn.MultiheadAttention(16, 2, batch_first=True)
    learn(layer(x, x, x, key_padding_mask=ids != 0)[0])  # here


def faulty_inverted_padding_of_unmarked_input():
    """attend only to padding"""
    hidden = torch.arange(12) >= torch.tensor([12, 5, 8])[:, None]
    learn(attend(*leaves(), hidden[:, None, None]))  # here


def faulty_keep_mask_times_fill():
    """attend only to padding"""
    ids = padded_ids([10, 7, 9, 4])
    q, k, v = project(embed(ids))
    scores = q @ k.mT / 3 + (ids != 0)[:, None, None].float() * -1e4
    learn(scores.softmax(-1) @ v)  # here


def faulty_ones_for_real_tokens():
    """only 0 and 1"""
    ids = padded_ids(LENGTHS)
    learn(attend(*project(embed(ids)), (ids != 0)[:, None, None].float()))  # here


def faulty_ones_for_real_tokens_on_the_right():
    """only 0 and 1"""
    ids = padded_ids([7, 12, 9, 4], left=True)
    learn(attend(*project(embed(ids)), (ids != 0)[:, None, None].float()))  # here


def faulty_float_tril_beside_a_learned_bias():
    """only 0 and 1"""
    q, k, v = leaves()
    scores = q @ k.mT + nn.Parameter(torch.randn(2, 12, 12))
    scores += torch.ones(12, 12).tril()  # here
    learn(scores.softmax(-1) @ v)


def faulty_float_triangle_beside_boolean_padding():
    """only 0 and 1"""
    ids = padded_ids(LENGTHS)
    x, layer = embed(ids), nn.MultiheadAttention(16, 2, batch_first=True)
    learn(layer(x, x, x, ids == 0, attn_mask=future().float())[0])  # here


def faulty_tiny_fill():
    """set to -1e-9"""
    q, k, v = leaves()
    scores = torch.einsum("bhid,bhjd->bhij", q, k)
    scores.masked_fill_(future(), -1e-9)  # here
    learn(torch.einsum("bhij,bhjd->bhid", scores.softmax(3), v))


def faulty_fill_by_assignment():
    """set to 0"""
    q, k, v = leaves()
    scores = q @ k.mT
    scores[:, :, future()] = 0  # here
    learn(scores.softmax(-1) @ v)


def faulty_scores_times_mask():
    """set to 0"""
    q, k, v = leaves()
    scores = q @ k.mT * (~future()).float()  # here
    learn(scores.softmax(-1) @ v)


def faulty_wrong_sign():
    """the sign is wrong"""
    learn(attend(*leaves(), (torch.arange(12) > 8)[None] * 1e9))  # here


def faulty_mask_after_softmax():
    """after the softmax"""
    q, k, v = leaves()
    weights = (q @ k.mT).softmax(-1)
    learn(weights.masked_fill(future(), 0) @ v)  # here


def faulty_mask_along_queries():
    """along the queries, not the keys"""
    ids = padded_ids(LENGTHS)
    q, k, v = project(embed(ids))
    scores = (q @ k.mT).masked_fill((ids == 0)[:, None, :, None], -1e9)
    learn(scores.softmax(-1) @ v)  # here


def faulty_samples_lined_up_with_heads():
    """lines up with the heads"""
    ids = padded_ids(LENGTHS)
    learn(attend(*project(embed(ids), 4), (ids != 0)[:, None]))  # here


def faulty_samples_lined_up_with_queries():
    """was taken for \\(queries, keys\\)"""
    ids = padded_ids([6, 3, 5, 2, 6, 4], width=6)
    learn(attend(*project(embed(ids)), ids != 0))  # here


def faulty_interleaved_for_heads_first():
    """another sample's mask"""
    ids = padded_ids(LENGTHS)
    q, k, v = project(embed(ids)).transpose(1, 2).flatten(1, 2)
    hidden = (ids == 0).repeat_interleave(2, 0)[:, None]
    learn(q.bmm(k.mT).masked_fill(hidden, -INF).softmax(2).bmm(v))  # here


def faulty_batch_sorted_without_its_mask():
    """another sample's mask"""
    ids = padded_ids(LENGTHS)
    keep = (ids != 0)[:, None, None]
    learn(attend(*project(embed(ids[[0, 2, 1, 3]])), keep))  # here


def faulty_mask_for_the_other_side():
    """hides real tokens and does not hide the padding"""
    keep = (padded_ids(LENGTHS) != 0)[:, None, None]
    learn(attend(*project(embed(padded_ids(LENGTHS, left=True))), keep))  # here


def faulty_one_samples_mask_for_all():
    """hides real tokens and does not hide the padding"""
    ids = padded_ids(LENGTHS)
    learn(attend(*project(embed(ids)), (ids != 0)[1:2]))  # here


def faulty_wrong_pad_id():
    """the mask does not hide the padding"""
    ids = padded_ids(LENGTHS)
    learn(attend(*project(embed(ids)), (ids != -100)[:, None, None]))  # here


def faulty_integer_mask_inverted_bitwise():
    """hides every key from every query"""
    q, k, v = leaves()
    hidden = (~(padded_ids([12, 7, 9]) != 0).long()).bool()[:, None, None]
    learn((q @ k.mT).masked_fill(hidden, -1e9).softmax(-1) @ v)  # here


def faulty_fill_that_is_not_in_place():
    """result of masking is not used"""
    q, k, v = leaves()
    scores = q @ k.mT
    scores.masked_fill(future(), -INF)  # here
    learn(scores.softmax(-1) @ v)


def faulty_cap_after_the_mask():
    """also pass through tanh"""
    q, k, v = leaves()
    scores = (q @ k.mT).masked_fill(future(), -INF)
    learn((2 * (scores / 2).tanh()).softmax(-1) @ v)  # here


def faulty_tril_of_the_scores():
    """set to 0"""
    q, k, v = leaves()
    scores = (q @ k.mT).tril()  # here
    learn(scores.softmax(-1) @ v)


def faulty_masks_joined_with_or():
    """both in the future and padding"""
    ids = padded_ids(LENGTHS)
    learn(attend(*project(embed(ids)), ~future() | (ids != 0)[:, None, None]))  # here


def healthy_bias_over_repeated_inputs():
    inputs = project(embed(padded_ids(LENGTHS)))
    learn(attend(*inputs, torch.zeros(2, 12, 12)))
    learn(attend(*(x.detach().requires_grad_() for x in inputs), torch.randn(12, 12)))


def healthy_left_padding_before_a_run_of_mask_tokens():
    ids = padded_ids([12, 11, 10, 12], left=True)
    ids[torch.arange(12) >= torch.tensor([8, 6, 9, 7])[:, None]] = 1
    learn(attend(*project(embed(ids)), (ids != 0)[:, None, None]))


def healthy_top_scores_and_a_temperature():
    """nothing"""
    q, k, v = project(embed(padded_ids(LENGTHS)))
    scores = q @ k.mT * nn.Parameter(torch.rand(2, 1, 1))
    learn(scores.masked_fill(scores < scores.topk(3).values[..., -1:], -INF).softmax(-1) @ v)


def healthy_padding_on_either_side():
    for left in (False, True):
        ids = padded_ids(LENGTHS, left=left)
        keep = (ids != 0)[:, None, None]
        learn(attend(*project(embed(ids)), keep))
        learn(attend(*project(embed(ids)), keep & ~future()))


def healthy_left_padding_of_every_sample():
    learn(attend(*leaves(), (torch.arange(12) >= torch.tensor([2, 5, 3])[:, None])[:, None, None]))


def healthy_biases():
    distance = (torch.arange(12)[:, None] - torch.arange(12)).abs()
    learn(attend(*leaves(), -distance * torch.tensor([0.5, 1.0])[:, None, None]))
    learn(attend(*leaves(), (distance < 3) * 0.5))
    learn(attend(*leaves(), torch.zeros(12, 12, requires_grad=True)))


def healthy_structures():
    at = torch.arange(12)
    distance = at[:, None] - at
    learn(attend(*leaves(), distance != 0))
    learn(attend(*leaves(), distance > 0))
    learn(attend(*leaves(), (distance >= 0) | (at < 4)))
    learn(attend(*leaves(), at[:, None] // 4 == at // 4))
    learn(attend(*leaves(), (distance % 2 == 0) | (at == 0)))
    learn(attend(*leaves(), distance.abs() <= torch.tensor([1, 4])[:, None, None]))
    learn(attend(*leaves(samples=2), torch.stack([distance >= 0, distance <= 0])))
    learn(attend(*leaves(), torch.rand(3, 2, 12, 12) > 0.5))


def healthy_masked_copy_for_a_statistic():
    q, k, v = leaves()
    scores = q @ k.mT
    scores.masked_fill(future(), 0).abs().max().item()
    learn(scores.softmax(-1) @ v)


def healthy_end_token_that_is_also_the_pad():
    keep = torch.arange(12) <= torch.tensor(LENGTHS)[:, None]
    learn(attend(*project(embed(padded_ids(LENGTHS))), keep[:, None, None]))


def healthy_both_directions():
    learn(attend(*leaves(), is_causal=True))
    learn(attend(*leaves(), ~future().T))


def healthy_context_that_only_targets_read():
    context = torch.arange(12) < torch.tensor([4, 7, 5])[:, None]
    out = attend(*leaves(), context[:, None, None])
    learn(out * ~context[:, None, :, None])


def healthy_old_recipes():
    q, k, v = leaves()
    keep = (~future()).float()
    learn((q @ k.mT * keep - 1e4 * (1 - keep)).softmax(-1) @ v)
    learn((q @ k.mT / 3 - 100 * (1 - keep)).softmax(-1) @ v)
    weights = (q @ k.mT).softmax(-1) * keep
    learn(weights / (weights.sum(-1, keepdim=True) + 1e-13) @ v)
    learn(((q @ k.mT).masked_fill(future(), -INF).softmax(-1) * keep) @ v)
    scores = q @ k.mT
    learn(torch.where(keep > 0, scores, -9e15 * torch.ones_like(scores)).softmax(-1) @ v)


def healthy_masks_for_each_head():
    ids = padded_ids(LENGTHS)
    x, layer = embed(ids), nn.MultiheadAttention(16, 4, batch_first=True)
    hidden = (ids == 0)[:, None].expand(-1, 12, -1).repeat_interleave(4, 0)
    learn(layer(x, x, x, attn_mask=hidden)[0])
