"""A script's own attention kernel as a black box: its forward pass, on tensors of our choosing."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope.random_state import RandomState
from attnscope.request import Arrange, as_it_is, autocast_dtype_for

_NAMES = {"q": ("q", "query", "queries"), "k": ("k", "key", "keys"), "v": ("v", "value", "values")}


class Slot(NamedTuple):
    """Where among the arguments one of q, k and v is."""

    name: str
    # Takes it out of a packed tensor.
    pick: Arrange = as_it_is


def find_slots(named: dict[str, Any]) -> dict[str, Slot] | None:
    floats = {
        name: t
        for name, t in named.items()
        if isinstance(t, Tensor) and t.is_floating_point() and t.dim() >= 2
    }
    by_name = [next((n for n in floats if n.lower() in names), None) for names in _NAMES.values()]
    names = [name for name in by_name if name] if all(by_name) else list(floats)[:3]
    tensors = [floats[name] for name in names]
    ranks = [tensor.dim() for tensor in tensors]
    if len(ranks) == 3 and len(set(ranks)) == 1:
        return dict(zip("qkv", map(Slot, names)))
    if (
        len(ranks) > 1
        and ranks[1] == ranks[0] + 1
        and (pair := _packed(names[1], tensors[1], "kv"))
    ):
        return {"q": Slot(names[0]), **pair}
    return _packed(names[0], tensors[0], "qkv") if ranks and ranks[0] > 3 else None


def _packed(name: str, tensor: Tensor, roles: str) -> dict[str, Slot] | None:
    usual_first = (tensor.dim() - 3, 0, *range(tensor.dim() - 1))
    dim = next((at for at in usual_first if tensor.size(at) == len(roles)), None)
    if dim is None:
        return None
    return {
        role: Slot(name, partial(torch.select, dim=dim, index=at)) for at, role in enumerate(roles)
    }


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, on which a kernel may insist."""
    if any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride())):
        return tensor.detach().contiguous()
    copy = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return copy.copy_(tensor.detach())


class KernelBox:
    """Made just before the real call, so that every run draws the same random numbers as that."""

    def __init__(
        self, apply: Callable[..., Any], named: dict[str, Any], slots: dict[str, Slot]
    ) -> None:
        self._apply, self._slots = apply, slots
        self.named = {n: t.detach() if isinstance(t, Tensor) else t for n, t in named.items()}
        q = self.given("q")
        self._autocast = autocast_dtype_for(q)
        self.random = RandomState(q.device)

    def given(self, role: str) -> Tensor:
        name, pick = self._slots[role]
        return pick(self.named[name])

    def run(self, **replaced: Tensor) -> Tensor:
        """On copies, since a kernel may write to its arguments."""
        named = {n: _copy(t) if isinstance(t, Tensor) else t for n, t in self.named.items()}
        for role, values in replaced.items():
            name, pick = self._slots[role]
            pick(named[name]).copy_(values)
        device = self.given("q").device.type
        casting = torch.autocast(device, self._autocast) if self._autocast else nullcontext()
        with (
            self.random.rewound(),
            casting,
            redirect_stdout(io.StringIO()),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            returned = self._apply(*named.values())
        out: Tensor = returned[0] if isinstance(returned, tuple) else returned
        # A kernel may hand out the same workspace every time.
        return out.clone()
