import torch
from torch import nn

from whole_models import HEADS, WIDTH, Model, attend, heads_of, joined, rotate, tokens


def decode(model, steps=5, start=lambda at: at, prompt=5, fresh=dict):
    """The cache is a dict by layer."""
    model.eval()
    with torch.no_grad():
        cache, ids, at = fresh(), tokens(2, prompt), 0
        for _ in range(steps + 1):
            logits = model(ids, cache=cache, start=start(at))
            at, ids = at + ids.size(1), logits[:, -1:].argmax(-1)


def extended(cache, layer, k, v):
    if layer in cache:
        k, v = torch.cat([cache[layer][0], k], 2), torch.cat([cache[layer][1], v], 2)
    cache[layer] = k, v
    return k, v


def cached(layer, x, cache, start, **_):
    q, k, v = heads_of(layer.qkv(x))
    positions = start + torch.arange(x.size(1))
    k, v = extended(cache, layer, rotate(k, positions), v)
    return joined(attend(rotate(q, positions), k, v, positions[:, None] >= torch.arange(k.size(2))))


def faulty_positions_that_start_again():
    """The positions made here are not those of a full pass"""
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        positions = torch.arange(x.size(1))  # here
        k, v = extended(cache, layer, rotate(k, positions), v)
        return joined(attend(rotate(q, positions), k, v, is_causal=x.size(1) > 1))
    decode(Model(mix, mix))


def faulty_position_ids_always_zero():
    """The argument position_ids is not what a full pass has"""
    def mix(layer, x, cache, position_ids, **_):
        q, k, v = heads_of(layer.qkv(x))
        k, v = extended(cache, layer, rotate(k, position_ids), v)
        return joined(attend(rotate(q, position_ids), k, v, is_causal=x.size(1) > 1))
    model, cache, ids = Model(mix).eval(), {}, tokens(2, 5)
    with torch.inference_mode():
        for _ in range(3):
            logits = model(ids, cache=cache, position_ids=torch.arange(ids.size(1)))  # here
            ids = logits[:, -1:].argmax(-1)


def faulty_causal_flag_in_a_step():
    """causal-alignment: .* differ by .* from those of one pass"""
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        return joined(attend(q, *extended(cache, layer, k, v), is_causal=True))  # here
    decode(Model(mix))


def faulty_window_only_in_the_full_pass():
    """decoding step 4 differ"""
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        window = torch.ones(x.size(1), x.size(1), dtype=torch.bool).tril().triu(-7)
        return joined(attend(q, *extended(cache, layer, k, v), window if x.size(1) > 1 else None))  # here
    decode(Model(mix), steps=6)


def faulty_keys_cached_before_their_rotation():
    """takes from the cache"""
    def mix(layer, x, cache, start, **_):
        q, k, v = heads_of(layer.qkv(x))
        positions = start + torch.arange(x.size(1))
        old, cache[layer] = cache.get(layer), (k, v)
        q, k = rotate(q, positions), rotate(k, positions)
        if old:
            k, v = torch.cat([old[0], k], 2), torch.cat([old[1], v], 2)  # here
        return joined(attend(q, k, v, is_causal=old is None))
    decode(Model(mix), steps=1)


def healthy_growing_cache():
    decode(Model(cached, cached), steps=17)


def healthy_from_one_token():
    decode(Model(cached), prompt=1)


def healthy_in_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        decode(Model(cached, cached))


def _fixed_cache(layer, x, start, **_):
    q, k, v = heads_of(layer.qkv(x))
    end = start + x.size(1)
    layer.store.keys[:, :, start:end], layer.store.values[:, :, start:end] = k, v
    visible = torch.arange(start, end)[:, None] >= torch.arange(32)
    return joined(attend(q, layer.store.keys, layer.store.values, visible))


class _Store(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys, self.values = torch.zeros(2, 2, HEADS, 32, WIDTH // HEADS).unbind()


def healthy_fixed_cache_used_for_several_prompts():
    model = Model(_fixed_cache, store=_Store)
    for steps, prompt in ((0, 6), (0, 4), (2, 1), (5, 1), (3, 7)):
        decode(model, steps, prompt=prompt)


def healthy_beam_search():
    model, cache, ids = Model(cached).eval(), {}, tokens(3, 4)
    with torch.no_grad():
        for at in (0, 4, 5, 6, 7):
            ids = model(ids, cache=cache, start=at)[:, -1:].argmax(-1)
            order = torch.tensor([2, 0, 0])
            cache, ids = {layer: (k[order], v[order]) for layer, (k, v) in cache.items()}, ids[order]


def healthy_chunks():
    model, cache = Model(cached).eval(), {}
    with torch.no_grad():
        for at in (0, 4, 8):
            model(tokens(2, 4), cache=cache, start=at)


def _unmasked_with_a_cache(layer, x, cache=None, start=0, **_):
    q, k, v = heads_of(layer.qkv(x))
    positions = start + torch.arange(x.size(1))
    q, k = rotate(q, positions), rotate(k, positions)
    if cache is None:
        return joined(attend(q, k, v, is_causal=True))
    return joined(attend(q, *extended(cache, layer, k, v)))


def healthy_steps_that_need_no_mask():
    decode(Model(_unmasked_with_a_cache, _unmasked_with_a_cache), prompt=1)


def healthy_prompt_that_fills_the_cache_another_way():
    model = Model(_unmasked_with_a_cache, _unmasked_with_a_cache).eval()
    cache = {layer: torch.randn(2, 2, HEADS, 5, WIDTH // HEADS).unbind() for layer in model.layers}
    with torch.no_grad():
        for at in range(5, 9):
            model(tokens(2, 1), cache=cache, start=at)


def faulty_steps_that_need_no_mask_at_position_zero():
    """decoding from the cache differs"""
    def mix(layer, x, cache=None, **_):
        q, k, v = heads_of(layer.qkv(x))
        positions = torch.arange(x.size(1))  # here
        q, k = rotate(q, positions), rotate(k, positions)
        return joined(attend(q, *((k, v) if cache is None else extended(cache, layer, k, v)), is_causal=cache is None))
    decode(Model(mix, mix), prompt=1)


def faulty_forward_called_directly_at_position_zero():
    """The positions made here are not those of a full pass"""
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        positions = torch.arange(x.size(1))  # here
        k, v = extended(cache, layer, rotate(k, positions), v)
        return joined(attend(rotate(q, positions), k, v, is_causal=x.size(1) > 1))
    model, cache, ids = Model(mix).eval(), {}, tokens(2, 5)
    with torch.no_grad():
        for _ in range(3):
            ids = model.forward(ids, cache=cache)[:, -1:].argmax(-1)


def faulty_prompt_without_a_causal_mask():
    """no causal mask for the prompt"""
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        return joined(attend(q, *extended(cache, layer, k, v)))  # here
    decode(Model(mix, mix))


def healthy_candidates_scored_at_one_position():
    model = Model(_fixed_cache, store=_Store).eval()
    with torch.no_grad():
        model(tokens(2, 6), start=0)
        for _ in range(5):
            model(tokens(2, 1), start=6)


def healthy_memory_shorter_than_a_chunk():
    def mix(layer, x, cache, **_):
        q, k, v = heads_of(layer.qkv(x))
        k, v = extended(cache, layer, k, v)
        cache[layer] = k[:, :, -2:], v[:, :, -2:]
        return joined(attend(q, k, v, torch.ones(q.size(2), k.size(2)).tril(k.size(2) - q.size(2)) > 0))
    model, cache = Model(mix).eval(), {}
    with torch.no_grad():
        for _ in range(3):
            model(tokens(2, 6), cache=cache)
