"""Streams and events for a device on which all work is done as soon as it is asked for."""

from __future__ import annotations

import time
from contextlib import nullcontext
from typing import Any

import torch

from attnscope.on_cpu.patching import Note, always, replace


class _Event:
    _seconds = 0.0
    wait = synchronize = always(None)
    query = always(True)

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: _Event) -> float:
        return (end_event._seconds - self._seconds) * 1000


class _Stream(nullcontext):  # type: ignore[type-arg]
    cuda_stream = 0
    wait_event = wait_stream = synchronize = always(None)
    query = always(True)

    def __enter__(self) -> _Stream:
        return self

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event


def stub(note: Note) -> None:
    def make_instead(real: type, replacement: type) -> None:
        # PyTorch checks the bases of these classes, so only their `__new__` is replaced.
        def new(*_: object, **__: object) -> Any:
            note("stub")
            return replacement()

        real.__new__ = staticmethod(new)  # type: ignore[method-assign, assignment]

    make_instead(torch.cuda.Event, _Event)
    make_instead(torch.cuda.Stream, _Stream)
    for name in ("current_stream", "default_stream"):
        replace(torch.cuda, name, note, always(_Stream()))
    replace(torch.cuda, "stream", note, always(nullcontext()))
    replace(torch.cuda, "set_stream", note, always(None))
    replace(torch.Tensor, "record_stream", note, always(None))
    # A negative index makes `with torch.cuda.device(...)` do nothing.
    replace(torch.cuda.device, "__init__", note, lambda self, device: setattr(self, "idx", -1))
