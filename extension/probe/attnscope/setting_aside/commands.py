"""`rm`, `cp`, `mv`, `mkdir` and `touch` in Python, so that they too change only copies.

Scripts often run these through `os.system`. Any option that is not known here goes to the real
program, whose writes are refused where the system can do that.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attnscope.setting_aside.folders import Folders

_OPTIONS = {"rm": "rRfv", "cp": "rRafpv", "mv": "fv", "mkdir": "pv", "touch": ""}
_PROBE = str(Path(__file__).absolute().parents[2])


def put_on_path(folders: Folders) -> None:
    folder, path = os.path.join(folders.aside, "commands"), os.environ.get("PATH", os.defpath)
    if sys.platform == "win32" or folder in path.split(os.pathsep):
        return
    import shlex

    os.makedirs(folder, exist_ok=True)
    code = (
        f"import sys; sys.path.append({_PROBE!r}); import {__name__} as commands; commands.main()"
    )
    for name in _OPTIONS:
        command = shlex.join([sys.executable, "-c", code, folder, name])
        with suppress(FileExistsError), open(os.path.join(folder, name), "x") as file:
            file.write(f'#!/bin/sh\nexec {command} "$@"\n')
            os.fchmod(file.fileno(), 0o755)
    os.environ["PATH"] = os.pathsep.join([folder, path])


def main() -> None:
    import shutil

    own_folder, name, *words = sys.argv[1:]
    options = "".join(word[1:] for word in words if word.startswith("-"))
    paths = [word for word in words if not word.startswith("-")]
    # With the probe off, as under `env -i`, these functions would change the real files.
    is_set_aside = hasattr(os.rename, "__wrapped__")
    is_known = set(options) <= set(_OPTIONS[name]) and len(paths) > (name in ("cp", "mv"))
    if not (is_set_aside and is_known):
        others = (each for each in os.get_exec_path() if each != own_folder)
        program = shutil.which(name, path=os.pathsep.join(others)) or name
        os.execv(program, [name, *words])
    target = paths.pop() if name in ("cp", "mv") else ""
    status = 0
    for path in _expanded(paths):
        try:
            _run(name, options, path, target)
        except OSError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    sys.exit(status)


def _expanded(paths: list[str]) -> Iterator[str]:
    """The shell leaves a pattern as it is if only files that were set aside match it."""
    import glob

    for path in paths:
        yield from ([] if os.path.lexists(path) else sorted(glob.glob(path))) or [path]


def _run(name: str, options: str, path: str, target: str) -> None:
    import shutil

    is_tree = os.path.isdir(path) and not os.path.islink(path)
    is_recursive = bool(set(options) & set("rRa"))
    if os.path.isdir(target):
        target = os.path.join(target, os.path.basename(path.rstrip(os.sep)))
    if name == "mkdir" and "p" in options:
        os.makedirs(path, exist_ok=True)
    elif name == "mkdir":
        os.mkdir(path)
    elif name == "touch":
        Path(path).touch()
    elif name == "mv":
        shutil.move(path, target)
    elif name == "cp" and os.path.isdir(path) and is_recursive:
        shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
    elif name == "cp":
        (shutil.copy2 if set(options) & set("ap") else shutil.copy)(path, target)
    elif is_tree and is_recursive:
        shutil.rmtree(path)
    elif "f" not in options or os.path.lexists(path):
        os.unlink(path)
