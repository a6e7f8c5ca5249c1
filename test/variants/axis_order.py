import torch
from torch import nn
from torch.nn import functional as F

from parts import attend, learn


def projected(samples=3, tokens=10, width=16):
    return nn.Linear(5, 3 * width)(torch.randn(samples, tokens, 5)).chunk(3, -1)


def heads(x, count=2):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def encoder(**options):
    return nn.TransformerEncoderLayer(16, 2, 16, 0.0, **options)


def faulty_heads_by_reshape():
    """reshape to \\[3, 2, 10, 8\\]"""
    q, k, v = (x.reshape(3, 2, 10, 8) for x in projected())  # here
    learn(attend(q, k, v))


def faulty_heads_by_reshape_of_an_odd_length():
    """mixes tokens with features"""
    q, k, v = (x.reshape(3, 2, 7, 8) for x in projected(tokens=7))  # here
    learn(attend(q.cos(), k.sin(), v))


def faulty_no_transpose():
    """the tokens are treated as a batch"""
    learn(attend(*(x.view(3, 10, 4, 4) for x in projected())))  # here


def faulty_no_transpose_with_equal_sizes():
    """the tokens are treated as a batch"""
    q, k, v = (x.view(4, 4, 4, 4) for x in projected(4, 4))
    learn(torch.einsum("bhid,bhjd->bhij", q, k).softmax(-1) @ v)  # here


def faulty_merge_without_transpose():
    """mixes the output's heads with its tokens"""
    out = attend(*map(heads, projected()))
    learn(nn.Linear(16, 4)(out.contiguous().view(3, 10, 16)))  # here


def faulty_merge_of_as_many_heads_as_tokens():
    """mixes the output's"""
    q, k, v = (heads(x, 4) for x in projected(tokens=4))
    learn(((q @ k.mT).softmax(-1) @ v).reshape(3, 4, 16))  # here


def faulty_merge_in_the_other_order():
    """mixes the output's"""
    q, k, v = (heads(x).transpose(0, 1).flatten(0, 1) for x in projected())
    out = q.bmm(k.mT).softmax(2).bmm(v)
    learn(out.view(3, 2, 10, 8).transpose(1, 2).flatten(2))  # here


def faulty_feature_map_viewed_as_tokens():
    """mixes"""
    x = nn.Conv2d(3, 16, 3)(torch.randn(2, 3, 8, 8)).view(2, 36, 16)
    learn(encoder(batch_first=True)(x))  # here


def faulty_time_major_by_view():
    """holds tokens of several samples"""
    x = nn.Embedding(9, 16)(torch.randint(0, 9, (4, 10)))
    learn(encoder()(x.view(10, 4, 16)))  # here


def faulty_batch_first_shown_by_pooling():
    """is pooled into one result"""
    x = encoder()(nn.Linear(3, 16)(torch.randn(6, 9, 3)))  # here
    learn(nn.Linear(16, 2)(x[:, 0]))


def faulty_batch_first_shown_by_a_convolution():
    """is the batch of a convolution"""
    x = nn.Conv1d(3, 16, 3)(torch.randn(6, 3, 9)).mT
    learn(nn.MultiheadAttention(16, 2)(x, x, x)[0])  # here


def faulty_batch_first_shown_by_targets():
    """is shifted by one"""
    ids = torch.randint(0, 16, (6, 9))
    logits = encoder()(nn.Embedding(16, 16)(ids[:, :-1]))  # here
    F.cross_entropy(logits.mT, ids[:, 1:]).backward()


def faulty_time_major_into_batch_first():
    """has positions added along it"""
    x = nn.Embedding(9, 16)(torch.randint(0, 9, (10, 4))) + torch.arange(160.0).sin().view(10, 1, 16)
    learn(encoder(batch_first=True)(x))  # here


def faulty_einsum_with_two_letters_for_the_keys():
    """each is summed on its own"""
    q, k, v = map(heads, projected())
    learn(torch.einsum("bhqk,bhvd->bhqd", (q @ k.mT).softmax(-1), v))  # here


def healthy_choice_among_a_tokens_experts():
    x = torch.randn(3, 10, 5)
    experts, q = nn.Linear(5, 24)(x).view(3, 10, 3, 8), nn.Linear(5, 8)(x)[:, :, None]
    learn(attend(q, experts, experts))


def rotated(x):
    turns = torch.polar(torch.ones(10, 1, 4), torch.randn(10, 1, 4))
    return torch.view_as_real(torch.view_as_complex(x.reshape(3, 10, 2, 4, 2)) * turns).flatten(3)


def faulty_no_transpose_after_complex_rotation():
    """the tokens are treated as a batch"""
    q, k, v = projected()
    learn(attend(rotated(q), rotated(k), rotated(v)))  # here


def healthy_complex_rotation():
    out = attend(*(rotated(x).transpose(1, 2) for x in projected()))
    learn(out.transpose(1, 2).reshape(3, 10, 16))


def healthy_time_major():
    ids = torch.randint(0, 16, (9, 4))
    x = nn.Embedding(16, 16)(ids[:-1]) + nn.Embedding(8, 16)(torch.arange(8))[:, None]
    learn(nn.Linear(16, 2)(encoder()(x).mean(0)))
    x = nn.Conv1d(3, 16, 3)(torch.randn(6, 3, 9)).permute(2, 0, 1)
    learn(nn.MultiheadAttention(16, 2)(x, x, x)[0].transpose(0, 1).reshape(6, -1))


def healthy_conditioning_by_sample():
    x = nn.Linear(3, 16)(torch.randn(4, 9, 3))
    x = x + nn.Embedding(9, 16)(torch.arange(4) % 3)[:, None]
    x = x + nn.Linear(1, 16)(torch.ones(4, 1) * 0.3)[:, None]
    out = encoder(batch_first=True)(x)
    learn(torch.stack([nn.Linear(16, 2)(out[sample]) for sample in range(4)]))


def healthy_axial():
    x = nn.Linear(3, 16)(torch.randn(5, 7, 3)) + nn.Parameter(torch.randn(7, 16))
    learn(encoder()(encoder(batch_first=True)(x)))


def healthy_windows_as_long_as_the_batch():
    x = nn.Linear(3, 16)(torch.randn(4, 12, 3)) + nn.Parameter(torch.randn(12, 16))
    q, k, v = (heads(each) for each in nn.Linear(16, 48)(x.view(12, 4, 16)).chunk(3, -1))
    learn(attend(q, k, v).transpose(1, 2).reshape(4, 12, 16))


def healthy_windows_of_an_image():
    x = nn.Conv2d(3, 48, 1)(torch.randn(2, 3, 8, 8)).view(2, 3, 2, 8, 2, 4, 2, 4)
    q, k, v = x.permute(1, 0, 4, 6, 2, 5, 7, 3).reshape(3, 8, 2, 16, 8)
    out = attend(q, k, v).view(2, 2, 2, 2, 4, 4, 8)
    learn(out.permute(0, 3, 6, 1, 4, 2, 5).reshape(2, 16, 8, 8))


def healthy_across_channels():
    q, k, v = nn.Conv2d(3, 48, 1)(torch.randn(2, 3, 6, 6)).view(2, 3, 2, 8, 36).unbind(1)
    weights = (F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT).softmax(-1)
    learn((weights @ v).reshape(2, 16, 6, 6))


def healthy_heads_folded_into_queries():
    q, k, v = projected()
    out = attend(q.reshape(3, 20, 8), k[..., :8], v[..., :8])
    learn(out.view(3, 10, 16))


def healthy_heads_joined_along_the_batch():
    q, k, v = (torch.cat(x.split(8, 2)) for x in projected())
    out = q.bmm(k.mT).softmax(2).bmm(v)
    learn(out.view(2, 3, 10, 8).permute(1, 2, 0, 3).flatten(2))


def healthy_tokens_made_from_a_vector():
    q, k, v = nn.Linear(5, 3 * 6 * 8)(torch.randn(4, 5)).view(4, 3, 6, 8).unbind(1)
    learn(attend(q, k, v).flatten(1))
    learn(encoder(batch_first=True)(nn.Linear(5, 96)(torch.randn(4, 5)).view(4, 6, 16)))


def healthy_frames_stacked_afterwards():
    out = attend(*map(heads, projected())).transpose(1, 2)
    learn(out.reshape(3, 5, 32))
