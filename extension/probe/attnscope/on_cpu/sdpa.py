"""Leaves attention's math backend on, for a script that allows only backends that a CPU lacks."""

from __future__ import annotations

from types import ModuleType

from attnscope import torch_api
from attnscope.base.imports import after_import
from attnscope.on_cpu.patching import Note
from attnscope.torch_api import internals


def keep_math(note: Note) -> None:
    """Python sets and reads a separate flag, and the one that the kernels read stays on."""
    getter, setter = torch_api.get_math_sdp, torch_api.set_math_sdp
    if getter is None or setter is None:
        return
    is_allowed: bool = getattr(*getter)()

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

    setattr(*setter, allow)
    setattr(*getter, allowed)
    after_import(internals.JAGGED_SDPA, for_jagged)
