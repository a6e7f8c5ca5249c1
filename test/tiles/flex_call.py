"""Builds a real flex_attention call from a TileCall (see extension/model/tiles/types.ts)."""

import torch
from torch.nn.attention.flex_attention import BlockMask

DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
BIAS_DTYPES = {2: torch.bfloat16, 4: torch.float32, 8: torch.float64}
MASK_DTYPES = {1: torch.bool, 2: torch.int16, 4: torch.int32, 8: torch.int64}
BATCH, HEADS = 2, 8


def role_of(captured):
    """By default, bytes and 8-byte ids go to mask_mod, and the rest is added to the score."""
    is_mask = captured["bytes"] in (1, 8) and not captured.get("learned")
    return captured.get("role", "mask" if is_mask else "score")


def captured_tensor(call, captured):
    queries, keys = call["queries"], call["keys"]
    shape = {"pair": (queries, keys), "query": (queries,), "key": (keys,)}[captured["by"]]
    dtype = (MASK_DTYPES if role_of(captured) == "mask" else BIAS_DTYPES)[captured["bytes"]]
    if dtype == torch.bfloat16 and call["dtype"] != "bf16":
        dtype = torch.float16  # Inductor skips a graph that has any bfloat16, before sm_80.
    learns = bool(captured.get("learned"))
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=learns)


def read(by, tensor, q, kv):
    if by == "pair":
        return tensor[q, kv]
    return tensor[q] if by == "query" else tensor[kv]


def block_mask_of(call, mask_mod):
    """Only its shapes matter. It is made on the CPU, since the mock's kernels do nothing."""
    sizes = tuple(call.get("blockSize") or (128, 128))
    lengths = call["queries"], call["keys"]
    rows, columns = (-(-length // size) for length, size in zip(lengths, sizes))

    def blocks():
        counts = torch.zeros(1, 1, rows, dtype=torch.int32)
        return counts, torch.arange(columns, dtype=torch.int32).repeat(1, 1, rows, 1)

    if torch.__version__ >= (2, 6):
        mask = BlockMask.from_kv_blocks(*blocks(), *blocks(), sizes, mask_mod, seq_lengths=lengths)
    else:  # 2.5 keeps the keys' size first, as its create_block_mask stores it.
        mask = BlockMask.from_kv_blocks(*blocks(), *blocks(), sizes[::-1], mask_mod)
    return mask.to("cuda")


def build(call):
    """Returns the keyword arguments, and the query, key and value."""
    tensors = {"score": [], "mask": []}
    for captured in call.get("captured", []):
        tensors[role_of(captured)].append((captured["by"], captured_tensor(call, captured)))
    biases, masks = tensors["score"], tensors["mask"]

    def score_mod(score, b, h, q, kv):
        for by, tensor in biases:
            score = score + read(by, tensor, q, kv)
        return score

    def mask_mod(b, h, q, kv):
        keep, ids = q >= kv, None
        for by, tensor in masks:
            value = read(by, tensor, q, kv)
            if tensor.dtype == torch.bool:
                keep = keep & value
            elif ids is None:
                ids = value
            else:  # Document ids come in pairs.
                keep, ids = keep & (ids == value), None
        return keep if ids is None else keep & (ids > 0)

    heads = call.get("heads", HEADS)
    kv_heads = call.get("kvHeads", heads)
    inputs = [
        torch.empty(
            (call.get("batch", BATCH), count, length, dim),
            dtype=DTYPES[call["dtype"]],
            device="cuda",
            requires_grad=call.get("backward", True),
        )
        for count, length, dim in [
            (heads, call["queries"], call["qkDim"]),
            (kv_heads, call["keys"], call["qkDim"]),
            (kv_heads, call["keys"], call["vDim"]),
        ]
    ]
    arguments = {
        "score_mod": score_mod if biases else None,
        "block_mask": block_mask_of(call, mask_mod) if masks or call.get("blockSize") else None,
        "enable_gqa": kv_heads != heads,
        "kernel_options": dict(call.get("options") or {}) or None,
    }
    if call.get("isDynamic") == "lengths":
        for tensor in inputs:
            torch._dynamo.maybe_mark_dynamic(tensor, 2)
    return arguments, inputs
