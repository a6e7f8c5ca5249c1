"""Asks xformers' operators for their reasons to refuse, and on the mock GPU runs them too."""

import dataclasses

import torch
import xformers
from xformers.ops import fmha
from xformers.ops.fmha import attn_bias as masks
from xformers.ops.fmha import dispatch

from forms import INPUTS, dense, is_square, lengths_of, outcome_of, packed, passes_of

VERSION = xformers.__version__
OPERATORS = [fmha.flash, fmha.cutlass]
NOT_BUILT = ("wasn't built", "wasn't build")


class Disguised(torch.Tensor):
    """Has no memory, and says that it is on a GPU."""

    device = torch.device("cuda")


class Unsayable(Exception):
    """xformers has no argument for the call."""


def window_mask(call, window, is_lower_right):
    if not is_lower_right and not is_square(call):
        raise Unsayable
    if call["causal"] or window["after"] == 0:
        return masks.LowerTriangularFromBottomRightLocalAttentionMask(window["before"] + 1)
    return masks.LocalAttentionFromBottomRightMask(window["before"], window["after"])


def ragged_mask(call, device, window, is_lower_right):
    lengths = [lengths_of(call, role) for role in "qk"]
    blocks = masks.BlockDiagonalMask.from_seqlens(*lengths, device=torch.device("cpu")).to(
        torch.device(device)
    )
    if window is None and not call["causal"]:
        return blocks
    if window is None:
        return blocks.make_causal_from_bottomright() if is_lower_right else blocks.make_causal()
    if not call["causal"] and window["after"] != 0:
        raise Unsayable
    if is_lower_right:
        return blocks.make_local_attention_from_bottomright(window["before"] + 1)
    return blocks.make_local_attention(window["before"] + 1)


def bias_of(call, device, learned):
    variant, mask = call.get("variant", {}), call["tensors"].get("mask")
    window = variant.get("window")
    is_lower_right = variant.get("corner") == "bottom-right" and not is_square(call)
    if variant.keys() - {"corner", "window"}:
        raise Unsayable
    if mask:
        if window or "ragged" in call or (call["causal"] and is_lower_right):
            raise Unsayable
        bias = dense(mask, device, "mask" in learned)
        return masks.LowerTriangularMaskWithTensorBias(bias) if call["causal"] else bias
    if "ragged" in call:
        return ragged_mask(call, device, window, is_lower_right)
    if window:
        return window_mask(call, window, is_lower_right)
    if not call["causal"]:
        return None
    return (
        masks.LowerTriangularFromBottomRightMask if is_lower_right else masks.LowerTriangularMask
    )()


def inputs_of(call, device, learned):
    if "ragged" not in call:
        tensors = [dense(call["tensors"][role], device, role in learned) for role in INPUTS]
        tensors = [each.movedim(-2, 1) if each.dim() > 3 else each for each in tensors]
    elif call["ragged"]["layout"] == "cu_seqlens":
        tensors = [packed(call, role, device, role in learned)[None] for role in INPUTS]
    else:
        raise Unsayable
    return fmha.Inputs(*tensors, bias_of(call, device, learned), call["dropout"])


def is_supported(inputs, operators):
    inputs = dataclasses.replace(inputs)
    try:
        inputs.validate_inputs()
        inputs.normalize_bmhk()
        if not inputs.query.is_cuda:
            inputs.query = inputs.query.as_subclass(Disguised)
        reasons = [reason for each in operators for reason in each.not_supported_reasons(inputs)]
    # It looks up the width of a dtype before it has seen that it does not know the dtype.
    except (ValueError, KeyError, TypeError):
        return False
    return all(any(words in reason for words in NOT_BUILT) for reason in reasons)


def verdict(call, device, module, learned):
    try:
        inputs = inputs_of(call, device, learned)
    except Unsayable:
        return "-"
    except (ValueError, RuntimeError):
        return "r"
    if not is_supported(inputs, [module.FwOp, module.BwOp] if learned else [module.FwOp]):
        return "r"
    if device != "cuda":
        return "c"
    arguments = (inputs.query, inputs.key, inputs.value, inputs.attn_bias, inputs.p)
    operators = (module.FwOp, module.BwOp)
    return outcome_of(lambda: fmha.memory_efficient_attention(*arguments, op=operators))


def pick(call):
    try:
        inputs = inputs_of(call, "cuda", call["learned"])
        inputs.validate_inputs()
        inputs.normalize_bmhk()
        # With its gradient asked for, it tries none of the operators for decoding.
        chosen = dispatch._dispatch_fw(inputs, True)
        if call["learned"] and not call["dropout"] and "ragged" not in call:
            chosen = dispatch._dispatch_bw(inputs, None)
    except (Unsayable, RuntimeError, ValueError, KeyError, TypeError):
        return "-"
    return str([module.__name__ for module in OPERATORS].index(chosen.__module__))


def answer(call, device, capability):
    if device != "cuda":
        device = "meta"
        torch.cuda.get_device_capability = lambda _=None: divmod(capability, 10)
    verdicts = [verdict(call, device, op, each) for op in OPERATORS for each in passes_of(call)]
    return "".join(verdicts) + (pick(call) if device == "cuda" else "?")
