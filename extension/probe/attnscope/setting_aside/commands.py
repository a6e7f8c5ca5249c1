"""Replacements on PATH for the common file commands, so that these too change only copies.

Any option that is not known here goes to the real program, whose writes are refused where the
system can do that.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attnscope.setting_aside import os_functions
from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.folders import Folders, inherited
from attnscope.setting_aside.journal import Journal
from attnscope.setting_aside.place import is_within
from attnscope.setting_aside.view import View

OPTIONS = {
    "rm": "rRfv",
    "cp": "rRafpv",
    "mv": "fv",
    "ln": "sfnv",
    "mkdir": "pv",
    "touch": "",
    "tee": "a",
}
_WITH_TARGET = ("cp", "mv", "ln")
# Those that change nothing, and so can be run in another folder.
_GIT_QUERY = (
    r"(--no-\S+ )*(rev-(parse|list)|describe|log|show(-ref)?|status|diff(-index)?|ls-files|name-rev"
    r"|cat-file|config --get|remote (-v|get-url)|branch( --show-current)? $"
    r"|symbolic-ref (-\S+ )*HEAD $)"
)
_PROBE = str(Path(__file__).absolute().parents[2])


def put_on_path(folders: Folders) -> None:
    folder, path = folders.commands, os.environ.get("PATH", os.defpath)
    if sys.platform == "win32" or folder in path.split(os.pathsep):
        return
    os.makedirs(folder, exist_ok=True)
    code = f"import sys; sys.path.append({_PROBE!r}); from {__name__} import main; main()"
    for name in (*OPTIONS, *["git"] * bool(shutil.which("git"))):
        # Without the probe, which would record each of them as a script.
        command = shlex.join([sys.executable, "-I", "-S", "-c", code, folders.capture, name])
        with suppress(FileExistsError), open(os.path.join(folder, name), "x") as file:
            file.write(f'#!/bin/sh\nexec {command} "$@"\n')
            os.fchmod(file.fileno(), 0o755)
    os.environ["PATH"] = os.pathsep.join([folder, path])


def restore_signals() -> None:
    """Restores the signals that Python ignores, since a program started by exec inherits that."""
    if sys.platform != "win32":
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def main() -> None:
    capture, name, *words = sys.argv[1:]
    restore_signals()
    options = "".join(word[1:] for word in words if word.startswith("-"))
    paths = [word for word in words if not word.startswith("-")]
    folders = inherited(Path(capture))
    is_known = name in OPTIONS and set(options) <= set(OPTIONS[name])
    if folders and name == "git":
        _leave_copy_for_git(folders, words)
    if not (folders and is_known and len(paths) > (name in _WITH_TARGET)):
        # Skips the replacements of an enclosing check too, which would call this one again.
        others = (each for each in os.get_exec_path() if not each.endswith(".set-aside/commands"))
        program = shutil.which(name, path=os.pathsep.join(others)) or name
        os.execv(program, [name, *(words if name == "git" else _expanded(words))])
    os_functions.patch(Changes(View(Journal(Path(capture)), folders)))
    paths = list(_expanded(paths))
    target = paths.pop() if name in _WITH_TARGET else ""
    status, outputs = 0, [sys.stdout.buffer]
    for path in paths:
        try:
            if name == "tee":
                outputs.append(open(path, "ab" if options else "wb"))  # noqa: SIM115
            else:
                _run(name, options, path, target)
        except OSError as error:
            print(f"{name}: {error}", file=sys.stderr)
            status = 1
    while name == "tee" and (chunk := os.read(0, 2**16)):
        for output in outputs:
            output.write(chunk)
            output.flush()
    sys.exit(status)


def _leave_copy_for_git(folders: Folders, words: list[str]) -> None:
    """Changes to the real folder, since a folder among the copies has no repository above it."""
    here = Path.cwd()
    if not is_within(str(here), folders.files):
        return
    seen = Path(os.sep, here.relative_to(folders.files))
    around = [seen, *seen.parents]
    if any(Path(f"{folders.files}{each}", ".git", "HEAD").exists() for each in around):
        return
    if re.match(_GIT_QUERY, " ".join([*words, ""])):
        os.chdir(next(each for each in around if each.is_dir()))


def _expanded(paths: list[str]) -> Iterator[str]:
    """A shell matches patterns against the real files, and leaves one that matches none."""
    import glob

    for path in paths:
        yield from ([] if os.path.lexists(path) else sorted(glob.glob(path))) or [path]


def _run(name: str, options: str, path: str, target: str) -> None:
    is_tree = os.path.isdir(path) and not os.path.islink(path)
    is_recursive = bool(set(options) & set("rRa"))
    if os.path.isdir(target) and not ("n" in options and os.path.islink(target)):
        target = os.path.join(target, os.path.basename(path.rstrip(os.sep)))
    if name == "mkdir" and "p" in options:
        os.makedirs(path, exist_ok=True)
    elif name == "mkdir":
        os.mkdir(path)
    elif name == "touch":
        Path(path).touch()
    elif name == "mv":
        shutil.move(path, target)
    elif name == "ln":
        if "f" in options and os.path.lexists(target):
            os.unlink(target)
        (os.symlink if "s" in options else os.link)(path, target)
    elif name == "cp" and os.path.isdir(path) and is_recursive:
        shutil.copytree(path, target, symlinks=True, dirs_exist_ok=True)
    elif name == "cp":
        (shutil.copy2 if set(options) & set("ap") else shutil.copy)(path, target)
    elif is_tree and is_recursive:
        shutil.rmtree(path)
    elif "f" not in options or os.path.lexists(path):
        os.unlink(path)
