"""The append-only event log of one process."""

from __future__ import annotations

import json
import os
import platform
import sys
import threading
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


class EventLog:
    """Writes each event as one whole line, unbuffered, so that a crash leaves the log readable."""

    def __init__(self, capture: Path) -> None:
        self._capture = capture
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._descriptor: int | None = None
        self._lock = threading.RLock()

    @property
    def folder(self) -> Path:
        return self._capture / "processes" / str(os.getpid())

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def open(self) -> int:
        """Opened on first use, so that data-loader workers leave no folders behind."""
        with self._lock:
            if self._descriptor is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self._descriptor = os.open(self.folder / "events.jsonl", flags, 0o644)
                self.write("start", python=sys.executable, pythonVersion=platform.python_version())
            return self._descriptor

    def write(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, **present(fields)}, allow_nan=False) + "\n"
        with self._lock:
            os.write(self.open(), line.encode())
