import torch
from torch import nn
from torch.nn.functional import pad

from parts import attend, future, learn, leaves


def learned(width, rows=43):
    return nn.Parameter(torch.randn(1, 2, rows, width))


def installed(source):
    return eval(compile(source, "/lib/site-packages/models.py", "eval"))


def faulty_own_bias_passed_on_by_a_library():
    """query stride of 43"""
    model = installed("lambda bias: attend(*leaves(43), bias.expand(3, -1, -1, -1))")
    bias = learned(43) * 2
    learn(model(bias))  # here


def faulty_bias_of_a_library_in_own_call():
    """query stride of 43"""
    bias = installed("learned(43) * 2")
    learn(attend(*leaves(43), bias))  # here


def healthy_bias_made_and_used_by_a_library():
    learn(installed("attend(*leaves(43), learned(43) * 2)"))


def faulty_learned_bias():
    """the query stride of 43 is 172 bytes of float32"""
    learn(attend(*leaves(43), learned(43)))  # here


def faulty_fixed_distances():
    """query stride of 10 is 40 bytes"""
    at = torch.arange(10.0)
    learn(attend(*leaves(10), -(at - at[:, None]).abs()))  # here


def faulty_made_contiguous():
    """It was padded, but contiguous on line"""
    bias = learned(48)[..., :43]
    bias = bias.contiguous()  # here
    learn(attend(*leaves(43), bias.expand(3, -1, -1, -1)))


def faulty_mask_added_after_the_slice():
    """It was padded, but add on line"""
    hidden = torch.zeros(43, 43).masked_fill(future(43), -torch.inf)
    bias = pad(learned(43), (0, 5))[..., :43]
    bias = hidden + bias  # here
    learn(attend(*leaves(43), bias))


def faulty_copied_by_autocast():
    """86 bytes of bfloat16.*autocast's copy has no padding"""
    with torch.autocast("cpu", torch.bfloat16):
        learn(attend(*leaves(43), learned(48)[..., :43]))  # here


def healthy_slice_of_a_wider_parameter():
    learn(attend(*leaves(43), learned(48)[..., :43].expand(3, -1, -1, -1)))


def healthy_padded_last():
    learn(attend(*leaves(43), pad(learned(43) * 2, (0, 5))[..., :43]))


def healthy_cast_and_then_padded():
    with torch.autocast("cpu", torch.bfloat16):
        learn(attend(*leaves(43), pad(learned(43).to(torch.bfloat16), (0, 5))[..., :43]))


def healthy_scaled_before_the_slice():
    with torch.autocast("cpu", torch.bfloat16):
        learn(attend(*leaves(43), (learned(48) * 2).bfloat16()[..., :43]))


def healthy_masks_of_any_width():
    learn(attend(*leaves(43), ~future(43)))
    learn(attend(*leaves(43), torch.zeros(43, 43).masked_fill(future(43), -100)))


def healthy_bias_added_by_hand():
    q, k, v = leaves(43)
    learn((q @ k.mT + learned(43)).softmax(-1) @ v)
