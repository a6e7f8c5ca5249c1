"""A tensor's layout and cheap statistics."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.log import Json


class unobserved:
    """Hides the probe's own arithmetic from autograd, autocast and the script's modes.

    Selective checkpointing counts matrix products, and would hand the probe's to the model.
    """

    def __enter__(self) -> None:
        self._had_grad = torch.is_grad_enabled()
        self._guards: tuple[Any, ...] = (
            torch_api.DisableTorchFunction(),
            torch_api.DisableTorchDispatch(),
            torch_api.DisableAutocast(),
        )
        for guard in self._guards:
            guard.__enter__()
        torch_api.set_grad_enabled(False)

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> bool | None:
        torch_api.set_grad_enabled(self._had_grad)
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)
        return None


def is_plain(value: object) -> bool:
    """Whether this is an ordinary dense tensor whose numbers can be read."""
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_meta)
        and has_memory(value)
    )


def has_memory(tensor: Tensor) -> bool:
    """FSDP frees a parameter's storage and keeps its shape. Reading it would be a segfault."""
    try:
        return tensor.untyped_storage().data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:  # inside a torch.func transform, tensors have no storage
        return False


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def extent_of(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its storage a tensor spans, gaps included."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides))


def without_broadcast(tensor: Tensor) -> Tensor:
    sizes = [min(n, 1) if step == 0 else n for n, step in zip(tensor.shape, tensor.stride())]
    return tensor.as_strided(sizes, tensor.stride())


def leading_axes(q: Sequence[int], k: Sequence[int]) -> list[int]:
    """The scores' axes before queries and keys, from the shapes of q and k."""
    padded = ([1] * (max(len(q), len(k)) - len(shape)) + list(shape[:-2]) for shape in (q, k))
    return [max(pair) for pair in zip(*padded)]


def describe(tensor: Tensor, *, is_mask: bool = False) -> Json:
    described: Json = {
        "dtype": dtype_name(tensor),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "storageOffset": tensor.storage_offset(),
    }
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return described
    values = without_broadcast(tensor) if is_mask else tensor
    low, high = torch.stack(torch.aminmax(values)).tolist()
    if is_mask and high < math.inf:
        return described
    if not (math.isfinite(low) and math.isfinite(high)):
        return {**described, "nonfinite": _count_nonfinite(values, is_mask)}
    largest = max(-low, high)
    return {**described, "largest": largest, "norm": _norm(values, largest)}


def _norm(tensor: Tensor, largest: float) -> float:
    wide = torch.promote_types(tensor.dtype, torch.float32)
    if largest == 0 or 1e-12 < largest < 1e12:
        return float(torch.linalg.vector_norm(tensor, dtype=wide))
    # The squares would leave float32's range.
    norm = largest * float(torch.linalg.vector_norm(tensor.cpu().double() / largest))
    return min(norm, sys.float_info.max)


def _count_nonfinite(tensor: Tensor, is_mask: bool) -> Json:
    nan = tensor.isnan()
    infinite = tensor.isposinf() if is_mask else tensor.isinf()  # -inf is how a mask hides a key
    remainder = int((nan | infinite).flatten().byte().argmax())
    first: list[int] = []
    for size in reversed(tensor.shape):
        remainder, index = divmod(remainder, size)
        first.insert(0, index)
    return {"nan": int(nan.sum()), "inf": int(infinite.sum()), "first": first}


def version_of(tensor: Tensor) -> int:
    """Freeing its storage counts as a change too."""
    if not has_memory(tensor):
        return -1
    return 0 if tensor.is_inference() else torch_api.version(tensor)


def is_view_of_weight(tensor: Tensor) -> bool:
    base = torch_api.base(tensor)
    return isinstance(tensor if base is None else base, nn.Parameter)


def storage_id(tensor: Tensor) -> int:
    return id(tensor.untyped_storage())


def describe_all(tensors: dict[str, Tensor]) -> dict[str, Json]:
    return {
        role: describe(tensor, is_mask=role.startswith(("mask", "term")))
        for role, tensor in tensors.items()
    }


def nonfinite_roles(described: dict[str, Json]) -> list[str]:
    return [role for role, facts in described.items() if "nonfinite" in facts]


def bytes_behind(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.untyped_storage().nbytes()
