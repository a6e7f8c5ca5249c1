"""Runs the probe's experiments without moving the script's random numbers."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class RandomState:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._python = random.getstate()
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
        torch.set_rng_state(self._states[0])
        if self._device.type == "cuda":
            torch.cuda.set_rng_state(self._states[1], self._device)
