"""Loads on the CPU a checkpoint that was saved from a GPU, or is mapped to one."""

from __future__ import annotations

from typing import Any

import torch

from attnscope.on_cpu.patching import Note, always
from attnscope.on_cpu.requests import is_gpu

_BEFORE_CUDA = 19  # PyTorch's own deserializer for CUDA has priority 20


def redirect(note: Note) -> None:
    def stay(storage: Any, *_: object, **__: object) -> Any:
        note("device")
        return storage

    def restore(storage: Any, location: str) -> Any:
        return stay(storage) if is_gpu(location) else None

    torch.serialization.register_package(_BEFORE_CUDA, always(None), restore)
    # For `map_location=lambda storage, _: storage.cuda()`.
    for kind in (torch.UntypedStorage, torch.TypedStorage):
        kind.cuda = stay  # type: ignore[method-assign, assignment]
