"""Ways of writing attention. A healthy one must have its gradients compared, or what it names."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import flex_attention as flex
from torch.utils.checkpoint import checkpoint

from kernels import kernel
from parts import INF, embed, future, learn, leaves, padded_ids


def by_hand(q, k, v):
    return F.dropout((q @ k.mT / 3).masked_fill(future(), -INF).softmax(-1), 0.2) @ v


def healthy_multihead():
    ids = padded_ids([12, 7, 9])
    x, layer = embed(ids), nn.MultiheadAttention(16, 4, 0.1, batch_first=True, add_bias_kv=True)
    learn(layer(x, x, x, ids == 0, attn_mask=future())[0])
    x = torch.randn(5, 16)
    with torch.device("cpu"):
        learn(layer(x, x, x)[0])


def healthy_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        learn(by_hand(*leaves()))
        learn(kernel().apply(*(x.bfloat16() for x in leaves())))


def healthy_scores_in_float32():
    q, k, v = (x.half() for x in leaves())
    learn((q.float() @ k.float().mT).softmax(-1).half() @ v)


def healthy_checkpoint():
    for step in (by_hand, kernel().apply):
        learn(checkpoint(step, *leaves(), use_reentrant=False))


def healthy_reentrant_checkpoint():
    class Block(nn.Module):
        def forward(self, *inputs):
            return by_hand(*inputs)

    learn(checkpoint(Block(), *leaves(), use_reentrant=True))


def healthy_products():
    q, k, v = leaves(5, 9)
    flat = [x.flatten(0, 1) for x in (q, k, v)]
    scores = torch.baddbmm(torch.empty(6, 5, 9), flat[0], flat[1].mT, beta=0, alpha=0.3)
    scores = (scores.view(3, 2, 5, 9) + torch.randn(3, 1, 5, 9)).view(-1, 9)
    learn(scores.softmax(1).view(6, 5, 9).bmm(v.flatten(0, 1)))
    learn(torch.mm(q[0, 0].mm(k[0, 0].t()).log_softmax(1).exp(), v[0, 0]))
    scores = torch.einsum("... i d, ... j d -> ... i j", [q, k[:, :1]])
    learn((5 * (scores / 5).tanh()).softmax(-1, dtype=torch.float64).float() @ v[:, :1])
    grouped = torch.einsum("bghid,bgjd->bghij", q.unflatten(1, (2, 1)).expand(3, 2, 4, 5, 8), k)
    learn(torch.einsum("bghij,bgjd->bighd", grouped.softmax(-1), v))


def healthy_keywords():
    q, k, v = leaves()
    scores = torch.add(other=torch.randn(12, 12), input=torch.matmul(other=k.mT, input=q))
    scores = torch.where(other=-INF, input=scores, condition=~future())
    learn(torch.softmax(input=scores, dim=-1).matmul(other=v))


def healthy_one_query():
    x = torch.randn(3, 9, 8, requires_grad=True)
    learn(torch.einsum("bn,bnd->bd", (x @ nn.Parameter(torch.randn(8))).softmax(1), x))
    state = torch.randn(3, 8, 1, requires_grad=True)
    learn(torch.bmm(x, state).squeeze(2).softmax(1).unsqueeze(1).bmm(x))


def healthy_weighted_sum():
    q, k, v = leaves(5, 9)
    learn(((q @ k.mT).softmax(-1)[..., None] * v[:, :, None]).sum(3))
    x = k[0]
    learn((x * x.bmm(q[0, :, :1].mT).softmax(1)).sum(dim=-2))


def healthy_one_tensor_as_everything():
    x = torch.randn(3, 9, 9, requires_grad=True)
    learn(torch.einsum("bid,bjd->bij", x, x).softmax(-1) @ x)
    learn(F.scaled_dot_product_attention(x, x, x, x))


def healthy_relative_positions():
    q, k, v = leaves()
    shifted = F.pad(q @ torch.randn(8, 12), (1, 0)).view(3, 2, 13, 12)[:, :, 1:]
    learn(((q @ k.mT + shifted) / 3).softmax(-1) @ v)


def healthy_flex():
    """output"""
    q, k, v = (x.detach() for x in leaves(dim=16))
    slopes = torch.tensor([0.5, 0.1])
    blocks = flex.create_block_mask(lambda b, h, i, j: i >= j, None, None, 12, 12, device="cpu")

    def capped(score, b, h, i, j):
        return 3 * torch.tanh(score / 3) - slopes[h] * (i - j)

    flex.flex_attention(q, k[:, :1], v[:, :1], capped, blocks, enable_gqa=True)


def faulty_flex_mask():
    """mask-meaning: causal mask is transposed"""
    blocks = flex.create_block_mask(lambda b, h, i, j: i <= j, None, None, 12, 12, device="cpu")
    flex.flex_attention(*(x.detach() for x in leaves(dim=16)), None, blocks)  # here


def healthy_kernel_that_relies_on_the_default_device():
    def weigh(scores):
        assert torch.empty(0).is_meta
        return scores.softmax(-1)

    function, inputs = kernel(weigh=weigh), leaves()
    torch.set_default_device("meta")
    function.apply(*inputs).sin().sum().backward()
