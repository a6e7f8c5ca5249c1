"""Runs the probe's experiments without moving the script's random numbers."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._python = random.getstate()
        self._numpy_random = sys.modules.get("numpy.random")
        self._numpy = self._numpy_random.get_state() if self._numpy_random else None
        self._states = [torch.get_rng_state()]
        if device.type == "cuda":
            self._states.append(torch.cuda.get_rng_state(device))

    @property
    def has_moved(self) -> bool:
        return not all(map(torch.equal, self._states, RandomState(self._device)._states))

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Goes back to this state for a while."""
        current = RandomState(self._device)
        self._restore()
        try:
            yield
        finally:
            current._restore()

    def _restore(self) -> None:
        random.setstate(self._python)
        if self._numpy_random is not None:
            self._numpy_random.set_state(self._numpy)
        torch.set_rng_state(self._states[0])
        if self._device.type == "cuda":
            torch.cuda.set_rng_state(self._states[1], self._device)


class GeneratorState:
    """Of one device's generator, which is all that dropout draws from, and is quick to get."""

    def __init__(self, device: torch.device) -> None:
        is_cuda = device.type == "cuda"
        self._own = (
            torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator
        )
        self._state = self._own.get_state()

    @contextmanager
    def rewound(self) -> Iterator[None]:
        current = self._own.get_state()
        self._own.set_state(self._state)
        try:
            yield
        finally:
            self._own.set_state(current)
