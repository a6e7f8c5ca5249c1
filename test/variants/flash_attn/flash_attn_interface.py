import torch


def attention(q, k, v, softmax_scale, causal, window_size, softcap, alibi_slopes):
    k, v = (x.repeat_interleave(q.size(-2) // k.size(-2), -2) for x in (k, v))
    scores = torch.einsum("...ihd,...jhd->...hij", q, k) * (softmax_scale or q.size(-1) ** -0.5)
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    ahead = torch.arange(k.size(-3)) - torch.arange(q.size(-3))[:, None] - (k.size(-3) - q.size(-3))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * ahead.abs()
    before, after = (torch.inf if side < 0 else side for side in window_size)
    hidden = (ahead > (0 if causal else after)) | (-ahead > before)
    weights = scores.masked_fill(hidden, -1e30).softmax(-1) * ~hidden
    return torch.einsum("...hij,...jhd->...ihd", weights, v)


def run(ctx, function, *inputs):
    out, ctx.pull_back = torch.func.vjp(function, *inputs)
    return out.clone()


class Base(torch.autograd.Function):
    @staticmethod
    def backward(ctx, incoming):
        gradients = ctx.pull_back(incoming)
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


class FlashAttnFunc(Base):
    @staticmethod
    def forward(ctx, q, k, v, dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes):
        form = (softmax_scale, causal, window_size, softcap, alibi_slopes)
        return run(ctx, lambda *inputs: attention(*inputs, *form), q, k, v)


class FlashAttnKVPackedFunc(Base):
    @staticmethod
    def forward(ctx, q, kv, dropout_p, softmax_scale, causal):
        form = (softmax_scale, causal, (-1, -1), 0, None)
        return run(ctx, lambda q, kv: attention(q, *kv.unbind(2), *form), q, kv)


class FlashAttnVarlenQKVPackedFunc(Base):
    @staticmethod
    def forward(ctx, qkv, cu_seqlens, max_seqlen, dropout_p, softmax_scale, causal):
        form, lengths = (softmax_scale, causal, (-1, -1), 0, None), cu_seqlens.diff().tolist()

        def compute(qkv):
            return torch.cat([attention(*each.unbind(1), *form) for each in qkv.split(lengths)])

        return run(ctx, compute, qkv)
