"""What a run is asked to do. It travels in the environment, so that every worker inherits it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

COMPILE_CHOICES = ("eager", "keep", "compare")
_CHECK_BUDGET_MB = 6144
_WATCH_BUDGET_MB = 1024


class Settings(NamedTuple):
    capture: Path
    is_watch: bool = False
    steps: int | None = None
    compile: str | None = None
    on_cpu: bool = False
    budget_mb: float | None = None
    # No engine follows the run, so the probe prints messages and sets the exit status itself.
    is_standalone: bool = False
    may_write: bool = False
    keeps_tokens: bool = False
    # `compare` runs it: every call of the first passes is kept, and no model is experimented on.
    is_comparison: bool = False
    # A folder with another model's attention outputs, to use in place of the script's.
    substitutes: Path | None = None
    # A folder to which each head's health is written.
    tensorboard: Path | None = None
    # Heads are measured at every so many steps, whatever that costs.
    health_every: int | None = None

    @property
    def has_real_writes(self) -> bool:
        return self.is_watch or self.may_write

    @property
    def compiled_code(self) -> str:
        return self.compile or ("keep" if self.is_watch else "eager")

    @property
    def budget_bytes(self) -> float:
        return 2**20 * (self.budget_mb or (_WATCH_BUDGET_MB if self.is_watch else _CHECK_BUDGET_MB))

    def as_environment(self) -> dict[str, str]:
        values = zip(_VARIABLES, self)
        return {name: str(int(value) if value is True else value or "") for name, value in values}


# In the order of the fields.
_NAMES = (
    *("CAPTURE", "WATCH", "STEPS", "COMPILE", "CPU", "BUDGET", "STANDALONE", "WRITE", "TOKENS"),
    *("COMPARISON", "SUBSTITUTES", "TENSORBOARD", "HEALTH_EVERY"),
)
_VARIABLES = tuple(f"ATTNSCOPE_{name}" for name in _NAMES)


def settings_in(environment: Mapping[str, str] = os.environ) -> Settings | None:
    *values, comparison, substitutes, tensorboard, every = map(environment.get, _VARIABLES)
    capture, watch, steps, compiled, cpu, budget, standalone, write, tokens = values
    if not capture:
        return None
    return Settings(
        Path(capture),
        is_watch=bool(watch),
        steps=int(steps) if steps else None,
        compile=compiled,
        on_cpu=bool(cpu),
        budget_mb=float(budget) if budget else None,
        is_standalone=bool(standalone),
        may_write=bool(write),
        keeps_tokens=bool(tokens),
        is_comparison=bool(comparison),
        substitutes=Path(substitutes) if substitutes else None,
        tensorboard=Path(tensorboard) if tensorboard else None,
        health_every=int(every) if every else None,
    )
