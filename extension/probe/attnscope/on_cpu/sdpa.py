"""Leaves attention's math backend on, for a script that allows only backends that a CPU lacks."""

from __future__ import annotations

from types import ModuleType

import torch

from attnscope.imports import after_import
from attnscope.on_cpu.patching import Note


def keep_math(note: Note) -> None:
    """The switch that Python sets and reads is cut off from the one that the kernels read."""
    is_allowed = torch._C._get_math_sdp_enabled()

    def allow(enabled: bool) -> None:
        nonlocal is_allowed
        is_allowed = enabled
        if not enabled:
            note("sdpa-backend")

    def allowed() -> bool:
        return is_allowed

    def for_jagged(module: ModuleType) -> None:
        """Jagged tensors choose their backend in Python."""
        vars(module)["math_sdp_enabled"] = lambda: True

    vars(torch._C).update(_set_sdp_use_math=allow, _get_math_sdp_enabled=allowed)
    after_import("torch.nested._internal.sdpa", for_jagged)
