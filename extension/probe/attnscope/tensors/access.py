"""Reads tensors safely, and without the script noticing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api

# Makes a view of a tensor.
Arrange = Callable[[Tensor], Tensor]
_has_autocast = functools.cache(torch.amp.is_autocast_available)
_PLAIN_TYPES = (Tensor, nn.Parameter)
SAFETENSORS_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.bool: "BOOL",
}


def as_it_is(tensor: Tensor) -> Tensor:
    return tensor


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


@cache
def float64_device(device: torch.device) -> torch.device:
    """The device itself, or the CPU for one that has no float64, such as Apple's MPS."""
    try:
        with unobserved():
            torch.empty(0, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return torch.device("cpu")
    return device


def in_float64(tensor: Tensor) -> Tensor:
    return tensor.to(float64_device(tensor.device)).double()


def is_plain(value: Any) -> bool:
    """Whether this is an ordinary dense tensor whose numbers can be read."""
    return (
        type(value) in _PLAIN_TYPES
        and value.layout is torch.strided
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


def version_of(tensor: Tensor) -> int:
    """Freeing its storage counts as a change too."""
    if not has_memory(tensor):
        return -1
    return 0 if tensor.is_inference() else torch_api.version(tensor)


def is_view_of_weight(tensor: Tensor) -> bool:
    base = torch_api.base(tensor)
    whole = tensor if base is None else base
    # Parameter's isinstance check runs in Python, and is slow.
    return type(whole) is not Tensor and isinstance(whole, nn.Parameter)


def storage_id(tensor: Tensor) -> int:
    return id(tensor.untyped_storage())


def bytes_behind(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.untyped_storage().nbytes()


def has_values(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and is_plain(value)
        and value.is_floating_point()
        and value.element_size() > 1
        and value.numel() > 0
    )


def autocast_dtype_for(tensor: Tensor) -> torch.dtype | None:
    device = tensor.device.type
    casts = _has_autocast(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if casts else None


def without_repeats(tensor: Tensor, dims: int) -> Tensor:
    """Of the first `dims` dimensions, each along which no value changes is cut to size 1."""
    for dim in range(dims):
        if (tensor == tensor.narrow(dim, 0, 1)).all():
            tensor = tensor.narrow(dim, 0, 1).clone()
    return tensor
