"""Saves and restores the state of random number generators."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from attnscope.base.patching import Function


class RandomState:
    """Of Python, NumPy, the CPU and the GPUs. Dropout needs only one device's, which is cheap."""

    def __init__(self, device: torch.device, *, only_device: bool = False) -> None:
        generators = [torch.default_generator]
        if device.type == "cuda":
            index = torch.cuda.current_device() if device.index is None else device.index
            generators.append(torch.cuda.default_generators[index])
        self._generators = generators[-1:] if only_device else generators
        self._accessors: list[tuple[Function, Function]] = [
            (each.get_state, each.set_state) for each in self._generators
        ]
        if not only_device:
            # A model may be spread over several GPUs.
            others = torch.cuda.default_generators if device.type == "cuda" else ()
            self._accessors += [(each.get_state, each.set_state) for each in others]
            if device.type == "mps":
                self._accessors.append((torch.mps.get_rng_state, torch.mps.set_rng_state))
            self._accessors.append((random.getstate, random.setstate))
            if numpy_random := sys.modules.get("numpy.random"):
                self._accessors.append((numpy_random.get_state, numpy_random.set_state))
        self._states = self._current()

    @property
    def has_moved(self) -> bool:
        """Whether PyTorch has drawn a number since."""
        pairs = zip(self._generators, self._states)
        return not all(torch.equal(each.get_state(), state) for each, state in pairs)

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
