"""Reads [head, method, dtype] jobs as JSON, and prints PyTorch's results. Arrays are base64."""

import base64
import json
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

BACKENDS = {
    "math": (SDPBackend.MATH, "cpu"),
    "cpu-flash": (SDPBackend.FLASH_ATTENTION, "cpu"),
    "flash": (SDPBackend.FLASH_ATTENTION, "cuda"),
    "efficient": (SDPBackend.EFFICIENT_ATTENTION, "cuda"),
    "cudnn": (SDPBackend.CUDNN_ATTENTION, "cuda"),
}


def unpack(text):
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.float64)


def pack(tensor):
    data = tensor.detach().double().contiguous().flatten().view(torch.uint8)
    return base64.b64encode(bytes(data.tolist())).decode()


def visibility(head):
    """Which keys each query sees, and how far they lie from its diagonal."""
    size = head["queries"], head["keys"]
    visible, offsets = torch.zeros(size, dtype=torch.bool), torch.zeros(size)
    packing = head.get("packing", {"queryOffsets": [0, size[0]], "keyOffsets": [0, size[1]]})
    tops, lefts = packing["queryOffsets"], packing["keyOffsets"]
    for top, bottom, left, right in zip(tops, tops[1:], lefts, lefts[1:]):
        rows, columns = bottom - top, right - left
        shift = columns - rows if head.get("corner") == "bottom-right" else 0
        seen = torch.ones(rows, columns, dtype=torch.bool)
        if head["causal"]:
            seen = seen.tril(shift)
        if "window" in head:
            seen = seen.tril(shift + head["window"]["after"]).triu(shift - head["window"]["before"])
        visible[top:bottom, left:right] = seen
        offsets[top:bottom, left:right] = (
            torch.arange(columns) - torch.arange(rows)[:, None] - shift
        )
    if blocks := head.get("blocks"):
        shown = unpack(blocks["visible"]).view(-(-size[0] // blocks["queries"]), -1).bool()
        shown = shown.repeat_interleave(blocks["queries"], 0).repeat_interleave(blocks["keys"], 1)
        visible &= shown[: size[0], : size[1]]
    return visible, offsets.abs()


def plain(head, q, k, v, bias, cancels):
    """Unless it `cancels`, dS is P dP: the first of the two terms of P (dP - delta)."""
    visible, distances = visibility(head)
    scores = q @ k.T * head["scale"]
    if cap := head.get("softCap"):
        scores = cap * torch.tanh(scores / cap)
    scores = scores - head.get("alibiSlope", 0) * distances.to(q.dtype) + bias
    scores = scores.masked_fill(~visible, -torch.inf)
    is_empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    sink = torch.full_like(scores[:, :1], head.get("sink", -torch.inf))
    weights = torch.cat([scores, sink], -1).softmax(-1)[:, :-1] * ~is_empty
    if not cancels:
        weights = weights.detach() * (scores - scores.detach()).nan_to_num(0).exp()
    if dropout := head.get("dropout"):
        keep = unpack(dropout["keep"]).view_as(weights).to(q.dtype)
        weights = weights * keep / (1 - dropout["probability"])
    return weights @ v


def run(head, method, dtype):
    backend, device = BACKENDS.get(method, (None, "cpu"))

    def matrix(text, rows):
        return unpack(text).view(rows, -1).to(device, getattr(torch, dtype)).requires_grad_()

    queries, keys = head["queries"], head["keys"]
    q, k, v = matrix(head["q"], queries), matrix(head["k"], keys), matrix(head["v"], keys)
    given = head.get("bias")
    bias = matrix(given["values"], queries if given["rowStride"] else 1) if given else None
    if backend is None:
        out = plain(head, q, k, v, 0 if bias is None else bias, method == "plain")
    else:
        with sdpa_kernel(backend):
            out = torch.nn.functional.scaled_dot_product_attention(
                *(each[None, None] for each in (q, k, v)),
                None if bias is None else bias.detach(),
                is_causal=head["causal"],
                scale=head["scale"],
            )[0, 0]
    out.backward(matrix(head["gradOut"], queries))
    named = {"out": out, "dq": q.grad, "dk": k.grad, "dv": v.grad}
    if given and given.get("wantsGradient"):
        named["dbias"] = bias.grad
    return {name: pack(tensor) for name, tensor in named.items()}


json.dump([run(*job) for job in json.load(sys.stdin)], sys.stdout)
