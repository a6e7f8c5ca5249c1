"""Scripts that assign their own function to `F.scaled_dot_product_attention`."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

import flash_attn
from parts import learn, projected


def opaque():
    """As SageAttention is: a kernel with no backward or mask, whose operations cannot be seen."""

    def sageattn(q, k, v, is_causal=False, **_):
        with torch._C.DisableTorchFunction():
            inputs = (x.detach().transpose(1, 2) for x in (q, k, v))
            return flash_attn.attention(*inputs, None, is_causal).transpose(1, 2)

    return sageattn


def healthy_sdpa_replaced():
    """output"""
    F.scaled_dot_product_attention = opaque()
    q, k, v = projected()
    F.scaled_dot_product_attention(q, k, v, is_causal=True)


def faulty_sdpa_replaced_by_a_kernel_with_no_backward():
    """no-gradient: no gradient passes through this attention"""
    F.scaled_dot_product_attention = opaque()
    q, k, v = projected()
    learn(q + F.scaled_dot_product_attention(q, k, v))  # here


def faulty_sdpa_replaced_by_a_kernel_that_takes_no_mask():
    """wrong-output: query 0 sees key 9, which its attn_mask hides"""
    F.scaled_dot_product_attention = opaque()
    q, k, v = projected()
    mask = (torch.arange(12) < torch.tensor([12, 12, 9])[:, None])[:, None, None]
    with torch.no_grad():
        F.scaled_dot_product_attention(q, k, v, attn_mask=mask)  # here


def healthy_sdpa_replaced_by_a_kernel_that_takes_masks():
    def masked(q, k, v, attn_mask=None):
        with torch._C.DisableTorchFunction():
            return (q @ k.mT / 8**0.5).masked_fill(~attn_mask, -torch.inf).softmax(-1) @ v

    F.scaled_dot_product_attention = masked
    q, k, v = projected()
    mask = (torch.arange(12) < torch.tensor([12, 12, 9])[:, None])[:, None, None]
    learn(F.scaled_dot_product_attention(q, k, v, mask))


def wrapping_sdpa(*dropped):
    original = F.scaled_dot_product_attention

    def wrapper(q, k, v, **options):
        return original(q, k, v, **{name: options[name] for name in options.keys() - dropped})

    F.scaled_dot_product_attention = wrapper
    return projected()


def faulty_wrapper_of_sdpa_that_drops_the_mask_of_a_later_batch():
    """wrong-output: query 0 sees key 11, which its attn_mask hides"""
    q, k, v = wrapping_sdpa("attn_mask")
    for length in (12, 11):
        mask = (torch.arange(12) < torch.tensor([12, length, 12])[:, None])[:, None, None]
        F.scaled_dot_product_attention(q, k, v, attn_mask=mask)  # here


def faulty_wrapper_of_sdpa_that_drops_a_bias():
    """wrong-output: its attn_mask holds a bias"""
    q, k, v = wrapping_sdpa("attn_mask")
    learn(F.scaled_dot_product_attention(q, k, v, attn_mask=torch.randn(12, 12)))  # here


def faulty_wrapper_of_sdpa_that_drops_is_causal():
    """wrong-output: query 0 sees key 1, which its is_causal hides"""
    q, k, v = wrapping_sdpa("is_causal")
    learn(F.scaled_dot_product_attention(q, k, v, is_causal=True))  # here


def faulty_wrapper_of_sdpa_that_drops_the_scale():
    """wrong-output: given scale=1, and scales the scores by 0.3536"""
    q, k, v = wrapping_sdpa("scale")
    learn(F.scaled_dot_product_attention(q, k, v, scale=1.0))  # here


def faulty_wrapper_of_sdpa_that_drops_dropout():
    """wrong-output: drops no weights"""
    q, k, v = wrapping_sdpa("dropout_p")
    learn(F.scaled_dot_product_attention(q, k, v, dropout_p=0.1))  # here


def faulty_wrapper_of_sdpa_that_repeats_key_heads_in_turn():
    """wrong-output: to the query heads in turn"""

    def repeating(q, k, v, enable_gqa=False):
        return original(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1))

    original, F.scaled_dot_product_attention = F.scaled_dot_product_attention, repeating
    q, k, v = projected()
    learn(F.scaled_dot_product_attention(torch.cat([q, -q], 1), k, v, enable_gqa=True))  # here


def healthy_wrapper_of_sdpa_that_adds_a_prefix():
    def prefixed(q, k, v, attn_mask):
        k, v = (torch.cat([prefix, each], -2) for each in (k, v))
        return original(q, k, v, F.pad(attn_mask, (2, 0), value=True))

    original, F.scaled_dot_product_attention = F.scaled_dot_product_attention, prefixed
    prefix = torch.randn(3, 2, 2, 8)
    learn(F.scaled_dot_product_attention(*projected(), torch.ones(12, 12).tril().bool()))


def healthy_replacement_that_differs_on_purpose():
    def sharper(q, k, v, mask=None, dropout_p=0.0, is_causal=False, scale=None):
        return original(3 * q, k, v, None, dropout_p, True, scale=scale)

    original, F.scaled_dot_product_attention = F.scaled_dot_product_attention, sharper
    q, k, v = projected()
    learn(F.scaled_dot_product_attention(q, k, v, torch.ones(12, 12).tril().bool(), 0.1, scale=0.2))


def healthy_sdpa_wrapped():
    original = F.scaled_dot_product_attention
    F.scaled_dot_product_attention = lambda q, *rest, **options: original(q * 2, *rest, **options)
    q, k, v = projected()
    learn(F.scaled_dot_product_attention(q, k, v, is_causal=True))
    layer, x = nn.MultiheadAttention(8, 2), torch.randn(5, 3, 8)
    learn(layer(x, x, x, need_weights=False)[0])


def faulty_sdpa_replaced_by_an_object():
    """no-gradient: no gradient passes through this attention"""
    replacement = F.scaled_dot_product_attention = partial(opaque(), is_causal=True)
    q, k, v = projected()
    F.scaled_dot_product_attention.calls = 1
    assert replacement.calls == F.scaled_dot_product_attention.calls
    learn(q + F.scaled_dot_product_attention(q, k, v))  # here


def faulty_sdpa_replaced_only_for_calls_without_a_mask():
    """no-gradient: no gradient passes through this attention"""
    original, kernel = F.scaled_dot_product_attention, opaque()
    F.scaled_dot_product_attention = lambda *given: (kernel if len(given) == 3 else original)(*given)
    q, k, v = projected()
    masked = F.scaled_dot_product_attention(q, k, v, torch.ones(12, 12).tril().bool())
    learn(masked + F.scaled_dot_product_attention(q, k, v))  # here


def healthy_sdpa_replaced_by_a_kernel_that_fills_a_whole_row():
    def filled(q, k, v, attn_mask=None):
        with torch._C.DisableTorchFunction():
            return (q @ k.mT / 8**0.5).masked_fill(~attn_mask, -1e9).softmax(-1) @ v

    F.scaled_dot_product_attention = filled
    q, k, v = projected()
    is_real = (torch.arange(12) >= torch.tensor([0, 4, 0])[:, None])[:, None, None]
    learn(F.scaled_dot_product_attention(q, k, v, is_real & torch.ones(12, 12).tril().bool()))
