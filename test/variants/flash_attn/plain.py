"""What the stand-ins compute, in plain PyTorch. Tensors are (..., tokens, heads, dim)."""

import torch


def attention(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, **more):
    k, v = (x.repeat_interleave(q.size(-2) // k.size(-2), -2) for x in (k, v))
    scores = torch.einsum("...ihd,...jhd->...hij", q.float(), k.float())
    scores = scores * (softmax_scale or q.size(-1) ** -0.5)
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    rows, columns = torch.arange(q.size(-3))[:, None], torch.arange(k.size(-3))
    ahead = columns - rows - (k.size(-3) - q.size(-3))
    if more.get("alibi_slopes") is not None:
        scores = scores - more["alibi_slopes"][:, None, None] * ahead.abs()
    if more.get("score_mod"):
        scores = more["score_mod"](scores, None, None, rows, columns, None, None)
    before, after = (torch.inf if side is None or side < 0 else side for side in window_size)
    hidden = (ahead > (0 if causal else after)) | (-ahead > before)
    if more.get("mask_mod"):
        hidden = hidden | ~more["mask_mod"](None, None, rows, columns, None, None)
    scores = scores.masked_fill(hidden, -1e30)
    sinks = more.get("learnable_sink", more.get("s_aux"))
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:-1], 1)], -1)
    weights = scores.softmax(-1)[..., : k.size(-3)] * ~hidden
    return torch.einsum("...hij,...jhd->...ihd", weights.to(v.dtype), v)


def unpacked(named):
    if "qkv" not in named:
        return named["q"], *(named["kv"].unbind(-3) if "kv" in named else (named["k"], named["v"]))
    if not (heads := named.get("num_heads_q")):
        return named["qkv"].unbind(-3)
    shared = (named["qkv"].size(-2) - heads) // 2
    return named["qkv"].split([heads, shared, shared], -2)


def compute(named):
    q, k, v = unpacked(named)
    form = {name: value for name, value in named.items() if name not in ("q", "k", "v")}
    starts = [named.get(f"cu_seqlens_{side}", named.get("cu_seqlens")) for side in "qkk"]
    if starts[0] is None:
        return attention(q, k, v, **form)
    items = [x.split(each.diff().tolist()) for x, each in zip((q, k, v), starts)]
    return torch.cat([attention(*item, **form) for item in zip(*items)])


def run(ctx, function, *inputs):
    """The gradients are those of the first arguments, unless `ctx.places` says otherwise."""
    out, ctx.pull_back = torch.func.vjp(function, *inputs)
    ctx.places = range(len(inputs))
    return out.clone()


def run_named(arguments):
    """Takes a forward method's `locals()`."""
    named = dict(arguments)
    ctx = named.pop("ctx")
    learned = [n for n in ("q", "k", "v", "kv", "qkv", "learnable_sink") if named.get(n) is not None]
    out = run(ctx, lambda *x: compute({**named, **dict(zip(learned, x))}), *map(named.get, learned))
    ctx.places = [list(named).index(name) for name in learned]
    return out


class Base(torch.autograd.Function):
    @staticmethod
    def backward(ctx, incoming, *_):
        gradients = dict(zip(ctx.places, ctx.pull_back(incoming)))
        return tuple(map(gradients.get, range(len(ctx.needs_input_grad))))


def with_cache(arguments):
    """Appends k and v to the caches, in place, and attends to what they then hold."""
    named = dict(arguments)
    q, new = named.pop("q"), [named.pop(role) for role in "kv"]
    caches = [named.pop(f"{role}_cache") for role in "kv"]
    table = named.get("block_table", named.get("page_table"))
    if table is None:
        slots = named["cache_batch_idx"]
        table = (torch.arange(len(q)) if slots is None else slots)[:, None]
    given = named["cache_seqlens"]
    lengths = torch.as_tensor(caches[0].size(1) if given is None else given).expand(len(q))
    added, outs = 0 if new[0] is None else new[0].size(1), []
    for sample, length in enumerate(lengths.tolist()):
        tokens = torch.arange(length + added)
        blocks, rows = table[sample, tokens // caches[0].size(1)], tokens % caches[0].size(1)
        for cache, each in zip(caches, new) if added else ():
            cache[blocks[length:], rows[length:]] = each[sample]
        outs.append(attention(q[sample], *(cache[blocks, rows] for cache in caches), **named))
    return torch.stack(outs)
