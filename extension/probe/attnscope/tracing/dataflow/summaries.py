"""A few numbers that stand for a tensor, and can be compared between runs."""

from __future__ import annotations

import functools
import hashlib
import math

import torch
from torch import Tensor

from attnscope.base.fields import Json

# One for each bit of a byte.
_COLUMNS = 8
_CONVERTED_AT_ONCE = 2**22


def sketch_of(tensor: Tensor) -> Tensor:
    """Rows are multiplied by a fixed matrix of signs, which keeps distances on average.

    Gives their sum, their sum with signs, the last of them, and then the tensor's norm.
    """
    signs = _signs(b"columns", tensor.size(-1), tensor.device)
    products, norms = [], []
    for part in _in_parts(tensor):
        products.append(part @ signs)
        norms.append(torch.linalg.vector_norm(part))
    rows = torch.cat(products)
    signed = _signs(b"rows", len(rows), tensor.device)[:, :1] * rows
    norm = torch.linalg.vector_norm(torch.stack(norms), dim=0, keepdim=True)
    return torch.cat([rows.sum(0), signed.sum(0), rows[-1], norm])


def moments_of(tensor: Tensor) -> Json | None:
    """The same for any order of its values, and they add up where tensors are joined."""
    by_row = [
        torch.stack([part.sum(-1), torch.linalg.vector_norm(part, dim=-1)])
        for part in _in_parts(tensor)
    ]
    sums, norms = torch.cat(by_row, dim=1).cpu().double()
    moments = {"count": tensor.numel(), "sum": float(sums.sum()), "norm": float(norms.norm())}
    return moments if all(map(math.isfinite, moments.values())) else None


def _in_parts(tensor: Tensor) -> map[Tensor]:
    rows = tensor.reshape(-1, tensor.size(-1) if tensor.dim() else 1)
    return map(Tensor.float, rows.split(max(1, _CONVERTED_AT_ONCE // rows.size(1))))


@functools.lru_cache(maxsize=32)
def _signs(seed: bytes, rows: int, device: torch.device) -> Tensor:
    """From a hash, so that they are the same on every machine and PyTorch release."""
    digest = torch.frombuffer(bytearray(hashlib.shake_128(seed).digest(rows)), dtype=torch.uint8)
    bits = digest[:, None].long() >> torch.arange(_COLUMNS, device="cpu") & 1
    return (2 * bits - 1).to(device, torch.float32)
