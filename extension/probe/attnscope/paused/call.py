"""Saves an attention call's tensors as the file that `attnscope replay` reads."""

from __future__ import annotations

import itertools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.capture.tensor_file import Entry, write_safetensors
from attnscope.paused.dense import Refused, is_nested, items_in, readable, require_tensor
from attnscope.tensors.access import SAFETENSORS_DTYPES, dtype_name, without_broadcast

_LARGEST = 2**28
_DTYPES = {**SAFETENSORS_DTYPES, torch.int64: "I64"}


def save_call(path: Path, given: dict[str, Any], axes: str, autocast: torch.dtype | None) -> Json:
    """`axes` is "heads-first" or "sequence-first". Returns the options that have no tensor."""
    tensors, offsets = {}, {}
    for name in "qkv":
        tensor = require_tensor(given[name], name)
        if not tensor.is_floating_point() or tensor.dtype not in _DTYPES or tensor.dim() < 2:
            raise Refused(
                f"{name} is {dtype_name(tensor)} with {tensor.dim()} axes, and should "
                "be a float of 16 bits or more, with 2 axes or more"
            )
        if is_nested(tensor):
            items = [_heads_first(each[None], axes) for each in items_in(tensor)]
            offsets[name] = [0, *itertools.accumulate(each.size(-2) for each in items)]
            tensors[name] = torch.cat([each.cpu() for each in items], -2)
        else:
            tensors[name] = _heads_first(readable(tensor), axes)
    options = _options(given)
    mask = given.get("mask")
    if type(mask).__name__ == "CausalBias":
        is_lower_right = given["mask"].variant.name == "LOWER_RIGHT"
        options.update(causal=True, corner="bottom-right" if is_lower_right else "top-left")
    elif mask is not None:
        options["hasLearnedMask"] = require_tensor(mask, "the mask").requires_grad
        tensors["mask"] = without_broadcast(readable(mask))
        if tensors["mask"].dtype not in SAFETENSORS_DTYPES:
            raise Refused(f"the mask is {dtype_name(mask)}, and should be boolean or a float")
    _require_heads(tensors["q"], tensors["k"], given.get("grouped", True))
    tensors = _with_four_axes(tensors)
    if autocast:
        options["autocast"] = str(autocast).removeprefix("torch.")
    on_cpu = {name: _cast(each.cpu(), autocast) for name, each in tensors.items()}
    on_cpu["grad_out"] = _random_like(on_cpu["q"], on_cpu["v"].size(-1))
    if offsets:
        if len(offsets) < 3 or offsets["k"] != offsets["v"]:
            raise Refused("q, k and v must all be nested, and k and v must have the same lengths")
        on_cpu.update(
            {f"cu_seqlens_{each}": torch.tensor(offsets[each], device="cpu") for each in "qk"}
        )
    write_safetensors(path, {name: _entry(each) for name, each in on_cpu.items()})
    return options


def _options(given: dict[str, Any]) -> Json:
    scale = given.get("scale")
    if scale is not None and not math.isfinite(scale):
        raise Refused(f"the scale is {float(scale)}")
    return present(
        {
            "causal": bool(given["causal"]) if "causal" in given else None,
            "scale": None if scale is None else float(scale),
            "hasDropout": bool(given.get("dropout")),
        }
    )


def _heads_first(tensor: Tensor, axes: str) -> Tensor:
    return tensor.transpose(-3, -2) if axes == "sequence-first" and tensor.dim() > 3 else tensor


def _require_heads(q: Tensor, k: Tensor, is_grouped: object) -> None:
    """A replay shares key heads in any case, so it would pass a call that PyTorch refuses."""
    if min(q.dim(), k.dim()) > 2 and k.size(-3) not in (1, q.size(-3)) and not is_grouped:
        raise Refused(f"q has {q.size(-3)} heads and k has {k.size(-3)}, but enable_gqa is not set")


def _with_four_axes(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Missing axes go in front, as in broadcasting. Those before the heads become one."""
    rank = max(4, *(each.dim() for each in tensors.values()))
    tensors = {name: each[(None,) * (rank - each.dim())] for name, each in tensors.items()}
    batch = [max(sizes) for sizes in zip(*(each.shape[:-3] for each in tensors.values()))]
    for name, each in tensors.items():
        if name != "mask" or rank > 4:
            if any(size not in (1, wanted) for size, wanted in zip(each.shape, batch)):
                raise Refused(
                    f"{name} has a batch of {list(each.shape[:-3])}, and another has {batch}"
                )
            tensors[name] = each.expand(*batch, *each.shape[-3:])
    if sum(each.numel() for each in tensors.values()) > _LARGEST:
        raise Refused("its tensors have over 2^28 elements. Replay a part, such as q[:1]")
    return {name: each.flatten(0, -4) for name, each in tensors.items()}


def _cast(tensor: Tensor, autocast: torch.dtype | None) -> Tensor:
    is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(autocast) if autocast and is_cast else tensor


def _random_like(q: Tensor, width: int) -> Tensor:
    """From a generator of its own, so that the program draws the numbers that it would have."""
    generator = torch.Generator("cpu").manual_seed(0)
    shape = (*q.shape[:-1], width)
    return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(q.dtype)


def _entry(tensor: Tensor) -> Entry:
    flat = tensor.resolve_neg().contiguous
    return Entry(_DTYPES[tensor.dtype], list(tensor.shape), tensor.element_size(), flat)
