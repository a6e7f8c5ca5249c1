"""The list of changes, which the processes of a run share and the report is made from."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from attnscope.setting_aside.real import real

_BINARY = getattr(os, "O_BINARY", 0)


class Journal:
    """It holds no descriptor, since a script may close them all."""

    def __init__(self, capture: Path) -> None:
        self._path = os.path.join(os.path.abspath(capture), "set-aside.jsonl")
        self._bytes_read = 0
        self._noted: set[tuple[str, str]] = set()

    def append(self, **entry: object) -> None:
        line = (json.dumps(entry) + "\n").encode()
        file = real.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | _BINARY, 0o644)
        try:
            while line:
                line = line[os.write(file, line) :]
        finally:
            os.close(file)

    def note_once(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            self.append(**{kind: text[:300]})

    def size_if_grown(self) -> int:
        try:
            size = real.stat(self._path).st_size
        except OSError:
            return 0
        return size if size > self._bytes_read else 0

    def new_entries(self) -> list[dict[str, Any]]:
        if not (size := self.size_if_grown()):
            return []
        file = real.open(self._path, os.O_RDONLY | _BINARY)
        try:
            os.lseek(file, self._bytes_read, os.SEEK_SET)
            text = os.read(file, size - self._bytes_read)
        finally:
            os.close(file)
        *lines, unfinished = text.split(b"\n")
        self._bytes_read += len(text) - len(unfinished)
        return [entry for entry in map(_parsed, lines) if entry]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:  # a full disk truncated it, and that change was not made
        return None
