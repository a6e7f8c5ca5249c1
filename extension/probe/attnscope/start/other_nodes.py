"""Has a launcher pass the probe's settings to the ranks that it starts on other nodes."""

from __future__ import annotations

import os
from types import ModuleType

from attnscope.base.imports import after_import

# These describe this node: its folders, and that its processes cannot write outside them.
_NODES_OWN = ("ATTNSCOPE_SET_ASIDE", "ATTNSCOPE_RESTRICTED")


def forward_settings() -> None:
    after_import("deepspeed.launcher.runner", _export_from_deepspeed)


def _export_from_deepspeed(runner: ModuleType) -> None:
    """It exports the variables whose names begin with one of these, as PYTHONPATH does."""
    runner.EXPORT_ENVS.extend(
        name
        for name, value in os.environ.items()
        if name.startswith("ATTNSCOPE_") and value and name not in _NODES_OWN
    )
