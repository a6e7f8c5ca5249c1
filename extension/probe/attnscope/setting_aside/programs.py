"""Shows other programs what the script has written, and notes the writes that were refused."""

from __future__ import annotations

import atexit
import os
import re
import subprocess
import sys
from contextlib import suppress
from typing import Any

from attnscope.setting_aside import commands
from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.real import is_folder, mode_of, real
from attnscope.setting_aside.replacing import replace
from attnscope.setting_aside.view import View

_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_WORD = re.compile(r"""[^\s'"`;&|<>()=$*?]+""")
# No error reaches Python from a program, but one of these that fails was most likely refused.
_WRITERS = re.compile(
    r"(^|[\s/;&|(])(rm|rmdir|cp|mv|ln|mkdir|touch|tee|dd|truncate|tar|zip|unzip|g?unzip|gzip|rsync"
    r"|wget|curl|ffmpeg|sed -i|git (add|clone|commit|checkout|init|stash))\s|>\s*(?!/dev/)[^&\s]"
)


def patch(changes: Changes, is_enforced: bool) -> None:
    view = changes.view

    def for_program(word: Any) -> Any:
        text = os.fspath(word) if isinstance(word, os.PathLike) else word
        # A bare word such as `log` is more often a subcommand than a file.
        if not isinstance(text, str) or not (os.sep in text or "." in text) or "\0" in text:
            return word
        with suppress(OSError):
            actual = view.for_reading(text)
            if actual is text:
                return _new_output(view, text) or word
            is_found_anyway = actual == os.path.join(real.getcwd(), text)
            if not is_found_anyway and mode_of(os.path.dirname(actual)):
                return changes.for_native_reading(text)
        return word

    def translated(command: Any, is_shell: bool) -> Any:
        if not view.has_changes():
            return command
        if is_shell and isinstance(command, str):
            return _WORD.sub(lambda found: in_shell(found, command), command)
        is_list = isinstance(command, (list, tuple))
        return [for_program(word) for word in command] if is_list else for_program(command)

    def in_shell(found: re.Match[str], command: str) -> str:
        word, before = found.group(), command[: found.start()]
        actual: str = for_program(word)
        if actual == word or before[-1:] in ("$", "*", "?"):
            return word
        is_quoted = before.count('"') % 2 or before.count("'") % 2
        return actual if is_quoted else f'"{actual}"'

    def note_failure(command: Any, status: int | None) -> None:
        words = command if isinstance(command, (list, tuple)) else [command]
        text = " ".join(map(str, words))
        if not _WRITERS.search(text):
            return
        if not is_enforced:
            view.journal.note_once("unprotected", text)
        elif status and status > 0:
            view.journal.note_once("refused", f"`{text}` exited with status {status}")

    def start(original: Any, self: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
        # Relative words of a program that starts elsewhere are not the script's own paths.
        if kwargs.get("cwd") is None:
            actual = translated(args, bool(kwargs.get("shell")))
        else:
            actual, kwargs["cwd"] = args, view.for_reading(kwargs["cwd"])
        original(self, actual, *rest, **kwargs)
        self.args = args

    def wait(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        status = original(self, *args, **kwargs)
        note_failure(self.args, status)
        return status

    def system(original: Any, command: Any) -> Any:
        status = original(translated(command, is_shell=True))
        note_failure(command, status >> 8)
        return status

    def execute(original: Any, path: Any, argv: Any, *rest: Any, **kwargs: Any) -> Any:
        return original(for_program(path), translated(argv, is_shell=False), *rest, **kwargs)

    def note_uncaught_error() -> None:
        error = getattr(sys, "last_value", None)
        if is_enforced and error and re.search("Permission denied|readonly database", str(error)):
            view.journal.note_once("refused", f"{type(error).__name__}: {error}".splitlines()[0])

    def set_variable(original: Any, environment: Any, name: Any, value: Any) -> None:
        """A compiler cannot write to a cache that the script chose, so it gets a temporary one."""
        entry = view.entry(value) if name in _COMPILER_CACHES else None
        if entry is not None and not entry.is_writable:
            value = os.path.join(view.folders.temporary, name)
        original(environment, name, value)

    replace(type(os.environ), "__setitem__", set_variable)
    replace(subprocess.Popen, "__init__", start)
    replace(subprocess.Popen, "wait", wait)
    replace(os, "system", system)
    for name in ("execv", "execve"):
        replace(os, name, execute)
    atexit.register(note_uncaught_error)
    commands.put_on_path(view.folders)


def _new_output(view: View, path: str) -> str | None:
    """Such as a compiler's, beside the source that the script has just written."""
    entry = view.entry(path) if os.path.isabs(path) else None
    if entry is None or entry.is_writable or mode_of(entry.actual):
        return None
    return entry.copy if is_folder(entry.parent.copy) else None
