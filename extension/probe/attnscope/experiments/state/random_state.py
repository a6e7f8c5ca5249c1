"""Saves and restores the state of random number generators."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from attnscope.base.patching import Function

Accessor = tuple[Function, Function]


def _accessor_of(device: torch.device) -> Accessor:
    """Gets and sets the state of the generator that draws numbers for this device."""
    generator, module = torch.default_generator, getattr(torch, device.type, None)
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        generator = torch.cuda.default_generators[index]
    elif module is not None and hasattr(module, "get_rng_state"):
        return partial(module.get_rng_state, device), partial(module.set_rng_state, device=device)
    return generator.get_state, generator.set_state


class RandomState:
    """Of Python, NumPy, the CPU and the device. Dropout needs only the device's, which is cheap."""

    def __init__(self, device: torch.device, *, only_device: bool = False) -> None:
        devices = [device] if only_device else dict.fromkeys([torch.device("cpu"), device])
        self._of_torch = [_accessor_of(each) for each in devices]
        self._accessors = [*self._of_torch]
        if not only_device:
            # A model may be spread over several GPUs.
            others = torch.cuda.default_generators if device.type == "cuda" else ()
            self._accessors += [(each.get_state, each.set_state) for each in others]
            self._accessors.append((random.getstate, random.setstate))
            if numpy_random := sys.modules.get("numpy.random"):
                self._accessors.append((numpy_random.get_state, numpy_random.set_state))
        self._states = self._current()

    @property
    def has_moved(self) -> bool:
        """Whether PyTorch has drawn a number since."""
        pairs = zip(self._of_torch, self._states)
        return not all(torch.equal(get(), state) for (get, _), state in pairs)

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Sets this state inside the block, and the current one again after it."""
        current = self._current()
        self._set(self._states)
        try:
            yield
        finally:
            self._set(current)

    def _current(self) -> list[Any]:
        return [get() for get, _ in self._accessors]

    def _set(self, states: list[Any]) -> None:
        for (_, set_state), state in zip(self._accessors, states):
            set_state(state)
