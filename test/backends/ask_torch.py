"""Asks scaled_dot_product_attention which backend it chooses, and then runs that backend."""

import itertools

import torch
import torch.nn.functional as F
from torch.backends import cuda
from torch.nested._internal.nested_tensor import nested_view_from_values_offsets
from torch.nested._internal.sdpa import _select_sdp_backend
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from forms import INPUTS, dense, is_square, lengths_of, outcome_of, packed, passes_of

VERSION = str(torch.__version__)
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
ROWS = {"cpu": ["flash", "math"], "cuda": list(BACKENDS)}
# These call closed libraries, which the mock does not stand in for.
NOT_RUN = {"cpu": [], "cuda": ["cudnn", "math"]}


def strided(call, role, device, learns):
    items = packed(call, role, "cpu", False).split(lengths_of(call, role))
    is_contiguous = call["ragged"]["isContiguous"]
    items = [item.transpose(0, 1) if is_contiguous else item for item in items]
    nested = torch.nested.nested_tensor(items, device=device, requires_grad=learns)
    return nested if is_contiguous else nested.transpose(1, 2)


def inputs_of(call, device, learned):
    layout = call.get("ragged", {}).get("layout")
    if layout is None:
        return [dense(call["tensors"][role], device, role in learned) for role in INPUTS]
    if layout == "strided":
        return [strided(call, role, device, role in learned) for role in INPUTS]
    inputs, offsets = [], {}
    for role in INPUTS:
        lengths = tuple(lengths_of(call, role))
        starts = torch.tensor([0, *itertools.accumulate(lengths)], device=device)
        nested = nested_view_from_values_offsets(
            packed(call, role, device, role in learned),
            offsets.setdefault(lengths, starts),
            min_seqlen=min(lengths),
            max_seqlen=max(lengths),
        )
        inputs.append(nested.transpose(1, 2))
    return inputs


class Attempt:
    def __init__(self, call, device, learned):
        self.inputs = inputs_of(call, device, learned)
        mask = call["tensors"].get("mask")
        self.mask = mask and dense(mask, device, "mask" in learned)
        self.causal = call["causal"] and not is_lower_right(call)
        self.lower_right = None
        if is_lower_right(call):
            self.lower_right = causal_lower_right(*(each.size(-2) for each in self.inputs[:2]))
        self.dropout = call["dropout"]
        self.grouped = bool(call.get("grouped"))

    def choice(self, names):
        try:
            with sdpa_kernel([BACKENDS[name] for name in names]):
                chosen = int(self._choose())
        except RuntimeError:
            return None
        return next((name for name in names if int(BACKENDS[name]) == chosen), None)

    def _choose(self):
        mask = self.mask
        if self.lower_right is not None:
            params = cuda.SDPAParams(*self.inputs, None, self.dropout, False, self.grouped)
            if cuda.can_use_flash_attention(params):
                return SDPBackend.FLASH_ATTENTION
            if cuda.can_use_efficient_attention(params):
                return SDPBackend.EFFICIENT_ATTENTION
            mask = self.lower_right._materialize(self.inputs[0].device)
        arguments = (*self.inputs, mask, self.dropout, self.causal)
        if self.inputs[0].layout == torch.jagged:
            return _select_sdp_backend(*arguments, self.grouped)
        chosen = torch._fused_sdp_choice(*arguments, enable_gqa=self.grouped)
        if chosen == int(SDPBackend.MATH) or self.inputs[0].dim() != 3:
            return chosen
        # Unlike the real call, this function loses requires_grad as it adds the batch axis.
        batched = [each[None] for each in self.inputs]
        mask = mask if mask is None else mask[(None,) * (4 - mask.dim())]
        return torch._fused_sdp_choice(*batched, mask, *arguments[4:], enable_gqa=self.grouped)

    def run(self, name):
        mask = self.mask if self.lower_right is None else self.lower_right
        with sdpa_kernel(BACKENDS[name]):
            return F.scaled_dot_product_attention(
                *self.inputs, mask, self.dropout, self.causal, enable_gqa=self.grouped
            )


def is_lower_right(call):
    corner = call.get("variant", {}).get("corner")
    return call["causal"] and corner == "bottom-right" and not is_square(call)


def can_be_said(call):
    """Whether the function has arguments for the call."""
    if call.get("variant", {}).keys() - {"corner"}:
        return False
    if is_lower_right(call) and ("mask" in call["tensors"] or "ragged" in call):
        return False
    return call.get("ragged", {}).get("layout") != "cu_seqlens"


def verdict(call, device, name, learned):
    attempt = Attempt(call, device, learned)
    try:
        if attempt.choice([name]) is None:
            return "r"
    except IndexError:
        return "f"
    return "c" if name in NOT_RUN[device] else outcome_of(lambda: attempt.run(name))


def answer(call, device, capability):
    rows = ROWS[device]
    if not can_be_said(call):
        return "--" * len(rows) + "-"
    try:
        picked = Attempt(call, device, call["learned"]).choice(call.get("enabled", list(BACKENDS)))
    except IndexError:
        picked = None
    verdicts = [verdict(call, device, name, each) for name in rows for each in passes_of(call)]
    return "".join(verdicts) + (str(rows.index(picked)) if picked in rows else "-")
