"""Finds q, k and v among the arguments of a kernel or an operator."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope.tensors.access import Arrange, as_it_is

_NAMES = {"q": ("q", "query", "queries"), "k": ("k", "key", "keys"), "v": ("v", "value", "values")}
_NAMES_ATTENTION = re.compile(r"att(n|en)|flash|mha|sdpa", re.IGNORECASE)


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
    # With four axes it could as well be the scores of three samples.
    is_packed = ranks and (ranks[0] > 4 or "qkv" in names[0].lower())
    return _packed(names[0], tensors[0], "qkv") if is_packed else None


def names_attention(name: str, slots: dict[str, Slot] | None = None) -> bool:
    """Rotary embeddings take q and k too, so the arguments' names count only if one is v."""
    has_roles = (
        slots
        and slots["q"].name.lower() in ("q", "query", "qkv")
        and "v" in slots["v"].name.lower()
    )
    return bool(has_roles or _NAMES_ATTENTION.search(name))


def returns_its_inputs(inputs: list[Tensor], returned: object) -> bool:
    """Whether its results are a new q, k and v, as those of a fused norm or rotation are."""
    if not isinstance(returned, (tuple, list)):
        return False
    sizes = [each.numel() if isinstance(each, Tensor) else None for each in returned[:3]]
    return sizes == [each.numel() for each in inputs]


def _packed(name: str, tensor: Tensor, roles: str) -> dict[str, Slot] | None:
    usual_first = (tensor.dim() - 3, 0, *range(tensor.dim() - 1))
    dim = next((at for at in usual_first if tensor.size(at) == len(roles)), None)
    if dim is None:
        return None
    return {
        role: Slot(name, partial(torch.select, dim=dim, index=at)) for at, role in enumerate(roles)
    }


def place_of_output(returned: object, q: Tensor, v: Tensor) -> int:
    """Among several results, the first of the output's size: the logsumexp may come before it."""
    results = returned if isinstance(returned, (tuple, list)) else ()
    sizes = (q.numel(), q.numel() // q.size(-1) * v.size(-1))
    fits = (isinstance(each, Tensor) and each.numel() in sizes for each in results)
    return next((at for at, is_fit in enumerate(fits) if is_fit), 0)
