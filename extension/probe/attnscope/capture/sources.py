"""Lists the user's source files as they are loaded, so that later edits can be detected."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import sys
import sysconfig
import time
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from attnscope.base.locations import is_user_file

# A build from source, and the probe's own start-up file, lie outside site-packages.
_LIBRARIES = ("torch", "triton", "sitecustomize")


def record_loaded_sources(capture: Path) -> None:
    """Each file is appended at once, since the process may be killed."""
    listing, began = capture.absolute() / "sources.jsonl", time.time()
    with suppress(OSError):  # the run's first file, which is older than a worker
        began = (capture / ".gitignore").stat().st_mtime
    scripts = [word for word in getattr(sys, "argv", ()) if word.endswith(".py")][:1]
    listed: set[str] = set()
    noted: set[str] = set()
    with suppress(OSError):  # each new worker would list the same files again
        listed.update(listing.read_text().splitlines(keepends=True))

    def note(file: str) -> None:
        noted.add(file)
        is_generated = os.stat(file).st_mtime >= began and not _is_in_project(file, projects)
        if is_generated or f".set-aside{os.sep}" in file:
            return
        digest = hashlib.sha256(Path(file).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        line = json.dumps({"file": os.path.abspath(file), "sha256": digest}) + "\n"
        if line not in listed:
            listed.add(line)
            with listing.open("a") as opened:
                opened.write(line)

    load = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> Any:
        if (fullname or "").partition(".")[0] not in _LIBRARIES and is_user_file(self.path):
            with suppress(OSError):
                note(self.path)
        return load(self, fullname)

    def note_the_rest() -> None:
        """Lists the modules that another loader read, such as pytest's."""
        for name in list(sys.modules):
            with suppress(Exception):
                if name.partition(".")[0] in _LIBRARIES:
                    continue
                file = object.__getattribute__(sys.modules[name], "__dict__")["__file__"]
                is_new = file.endswith(".py") and file not in noted
                if is_new and is_user_file(file) and os.path.isabs(file):
                    note(file)

    projects = [os.getcwd(), *(os.path.dirname(os.path.abspath(each)) for each in scripts)]
    sysconfig.get_path("stdlib")  # its first call imports a module, so it is made before the patch
    for script in filter(is_user_file, map(os.path.abspath, scripts)):
        with suppress(OSError):
            note(script)
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    atexit.register(note_the_rest)


def _is_in_project(file: str, projects: list[str]) -> bool:
    return any(file.startswith(os.path.join(folder, "")) for folder in projects)
