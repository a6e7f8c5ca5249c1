"""Makes tensors in the form that a call describes."""

import torch

INPUTS = ("q", "k", "v")


def dense(layout, device, learns):
    shape, strides, offset = layout["shape"], layout["strides"], layout["storageOffset"]
    extent = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    storage = torch.empty(extent, dtype=getattr(torch, layout["dtype"]), device=device)
    return storage.as_strided(shape, strides, offset).requires_grad_(learns)


def lengths_of(call, role):
    """The first item is the longest, and the others are the shortest."""
    items, _, longest, _ = call["tensors"][role]["shape"]
    return [longest] + [call["ragged"]["shortest"]["query" if role == "q" else "key"]] * (items - 1)


def packed(call, role, device, learns):
    """As (token, head, dim)."""
    layout = call["tensors"][role]
    _, heads, _, dim = layout["shape"]
    dtype = getattr(torch, layout["dtype"])
    tokens = sum(lengths_of(call, role))
    # As one part of a fused projection is.
    width = heads if call["ragged"]["isContiguous"] else 2 * heads
    rows = torch.empty(tokens, width, dim, dtype=dtype, device=device)
    return rows[:, :heads].requires_grad_(learns)


def passes_of(call):
    """What is learned in inference, and in training."""
    return [], call["learned"] or INPUTS


def is_square(call):
    return call["tensors"]["q"]["shape"][-2] == call["tensors"]["k"]["shape"][-2]


def outcome_of(attend):
    """Runs it forward, and backward if anything is learned."""
    try:
        out = attend()
        if out.requires_grad:
            out.backward(out.detach().clone())
    except Exception as error:
        # The real runtime was reached, so the fault is a gap in the mock.
        if "driver" in str(error) or "CUBLAS" in str(error):
            raise
        return "f"
    return "t"
