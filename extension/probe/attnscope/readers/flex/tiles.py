"""What decides the tiles of a `flex_attention` call, besides its shapes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.torch_api import internals
from attnscope.torch_api.releases import INSTALLED

# A mask made without one has a single block of this size.
_WHOLE = 2**30


def describe_compilation(arguments: dict[str, Any]) -> Json | None:
    """From the keywords of `torch.compile`. Only Inductor makes Triton kernels."""
    if arguments.get("backend") not in (None, "inductor") or arguments.get("disable"):
        return None
    options = arguments.get("options") or {}
    is_tuned = "max-autotune" in (arguments.get("mode") or "") or any(
        options.get(name) for name in ("max_autotune", "max-autotune")
    )
    return present({"dynamic": arguments.get("dynamic"), "maxAutotune": is_tuned or None})


def block_size_of(block_mask: Any) -> tuple[int, int]:
    """By query and key."""
    first, second = block_mask.BLOCK_SIZE
    is_swapped = INSTALLED is not None and INSTALLED.has_key_block_size_first
    return (second, first) if is_swapped else (first, second)


def describe_tile_inputs(named: dict[str, Any], device: torch.device) -> Json:
    score_mod, block_mask = named.get("score_mod"), named.get("block_mask")
    block_size = block_size_of(block_mask) if hasattr(block_mask, "BLOCK_SIZE") else None
    options = named.get("kernel_options") or {}
    return present(
        {
            "options": {
                str(name): value
                for name, value in options.items()
                if isinstance(value, (bool, int, str))
            },
            "blockSize": block_size if block_size and max(block_size) < _WHOLE else None,
            "captured": _captured(score_mod, getattr(block_mask, "mask_mod", None), device),
        }
    )


def configured_compilation() -> Json:
    """What Inductor's configuration adds to the keywords of `torch.compile`."""
    config = sys.modules.get(internals.INDUCTOR_CONFIG)
    is_tuned = config.max_autotune if config else os.getenv("TORCHINDUCTOR_MAX_AUTOTUNE") == "1"
    return {"maxAutotune": True} if is_tuned else {}


def _captured(
    score_mod: Callable[..., Tensor] | None,
    mask_mod: Callable[..., Tensor] | None,
    device: torch.device,
) -> list[Json] | None:
    """The tensors that the two functions index. None if they raise, as the real call will."""
    sample, head, query, key = (torch.zeros((), dtype=torch.int32, device=device) for _ in range(4))
    loads = _Loads(query, key)
    try:
        with torch_api.EnableTorchFunction(), loads:
            if score_mod is not None:
                score_mod(torch.zeros((), device=device), sample, head, query, key)
            if mask_mod is not None:
                mask_mod(sample, head, query, key)
    except Exception:
        return None
    return list(loads.found.values())


class _Note(NamedTuple):
    # Held, so that its id is not used again.
    tensor: Tensor
    sides: frozenset[str]
    # The captured tensor that it is a part of, with the indexes that led there.
    path: tuple[int, ...] = ()
    is_learned: bool = False
    is_scattered: bool = False


class _Loads(TorchFunctionMode):
    """Follows the query's and the key's index to the elements that they select."""

    def __init__(self, query: Tensor, key: Tensor) -> None:
        super().__init__()
        self._notes = {
            id(index): _Note(index, frozenset([side]))
            for side, index in (("query", query), ("key", key))
        }
        self._query, self._key = query, key
        self.found: dict[tuple[int, ...], Json] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        subclasses: tuple[type, ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor):
            return result
        inputs = [
            each for each in torch_api.tree_leaves((args, kwargs)) if isinstance(each, Tensor)
        ]
        known = [self._notes[id(each)] for each in inputs if id(each) in self._notes]
        note = _Note(result, frozenset().union(*(each.sides for each in known)))
        if getattr(func, "__name__", "") == "__getitem__":
            whole = self._notes.setdefault(id(args[0]), _Note(args[0], frozenset()))
            note = note._replace(
                path=(*(whole.path or [id(args[0])]), *map(id, inputs[1:])),
                is_learned=whole.is_learned or args[0].requires_grad,
                is_scattered=whole.is_scattered or self._scatters(*args[:2]),
            )
            if result.dim() == 0 and note.sides:
                self.found[note.path] = {
                    "by": "pair" if len(note.sides) == 2 else next(iter(note.sides)),
                    "bytes": result.element_size(),
                    **({"learned": True} if note.is_learned else {}),
                    **({"isScattered": True} if note.is_scattered else {}),
                }
        self._notes[id(result)] = note
        return result

    def _scatters(self, tensor: Tensor, index: object) -> bool:
        """Whether a tile's elements are not rows in memory: an index is computed, or strided."""
        for axis, each in enumerate(index if isinstance(index, tuple) else (index,)):
            if each is None or each is Ellipsis or (each is self._key and tensor.stride(axis) != 1):
                return True
            note = self._notes.get(id(each))
            if note and note.sides and each is not self._query and each is not self._key:
                return True
        return False
