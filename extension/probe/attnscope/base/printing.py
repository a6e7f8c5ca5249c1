"""The probe's messages to the user."""

from __future__ import annotations

import sys
from contextlib import suppress


def say(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"attnscope: {text}", file=sys.stderr, flush=True)
