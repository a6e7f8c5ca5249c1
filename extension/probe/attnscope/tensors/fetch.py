"""Copies many scalars from the device in one transfer."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor

from attnscope import torch_api


def norms_of(tensors: list[Tensor]) -> list[Tensor]:
    """Uses one kernel for all the tensors, where their layouts allow."""
    if not tensors:
        return []
    has_doubles = torch.float64 in {each.dtype for each in tensors}
    return list(torch_api.foreach_norm(tensors, 2, torch.float64 if has_doubles else torch.float32))


class Fetch:
    """An asynchronous copy of scalars to the host. Only `values` waits for it."""

    def __init__(self, scalars: list[Tensor]) -> None:
        self._count = len(scalars)
        places: defaultdict[torch.device, list[int]] = defaultdict(list)
        for place, scalar in enumerate(scalars):
            places[scalar.device].append(place)
        self._parts: list[tuple[list[int], Tensor]] = []
        self._events: list[torch.cuda.Event] = []
        for device, own in places.items():
            stacked = torch.stack([scalars[place] for place in own])
            is_cuda = device.type == "cuda"
            self._parts.append((own, stacked.to("cpu", non_blocking=is_cuda)))
            if is_cuda:
                self._events.append(torch.cuda.current_stream(device).record_event())

    @property
    def has_arrived(self) -> bool:
        return all(event.query() for event in self._events)

    def values(self) -> list[float]:
        for event in self._events:
            if not event.query():
                event.synchronize()
        if len(self._parts) == 1:
            return self._parts[0][1].tolist()
        values = [0.0] * self._count
        for places, part in self._parts:
            for place, value in zip(places, part.tolist()):
                values[place] = value
        return values
