"""Starts other programs within the check, and notes the writes that were refused."""

from __future__ import annotations

import atexit
import os
import re
import subprocess
import sys
from typing import Any

from attnscope.setting_aside.arguments import for_program, for_shell, on_disk
from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.environment import ChildEnvironment, move_compiler_caches
from attnscope.setting_aside.replacing import replace

# The parameters of Popen after the first, as far as they are needed.
_POSITIONAL = "bufsize executable stdin stdout stderr preexec_fn close_fds shell cwd env"
# A program's error does not reach Python, so a failure of one of these counts as refused.
_WRITERS = re.compile(
    r"(^|[\s/;&|(])(rm|rmdir|cp|mv|ln|mkdir|touch|tee|dd|truncate|tar|zip|unzip|g?unzip|gzip|rsync"
    r"|wget|curl|ffmpeg|sed -i|git (add|clone|commit|checkout|init|stash))\s|>\s*(?!/dev/)[^&\s]"
    r"|PYTHONPATH=(?!\S*\$)|python[\d.]* -[IES]"  # a Python that starts without the probe
)


def patch(changes: Changes, is_enforced: bool) -> None:
    view = changes.view
    move_compiler_caches(view)
    environment = ChildEnvironment(view)

    def translated(command: Any, is_shell: bool, cwd: Any = None) -> Any:
        if not command or not view.has_changes():
            return command
        folder = os.path.join(os.getcwd(), os.fsdecode(cwd or ""))
        if isinstance(command, (list, tuple)):
            return command if is_shell else for_program(changes, list(command), folder)
        if is_shell and isinstance(command, str) and sys.platform != "win32":
            return for_shell(changes, command, folder)
        return for_program(changes, [command], folder)[0]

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
        names = _POSITIONAL.split()
        given = {**dict(zip(names, rest)), **kwargs}
        actual = translated(args, bool(given.get("shell")), given.get("cwd"))
        given["cwd"] = view.for_reading(given.get("cwd"))
        given["env"] = environment.completed(given.get("env"))
        leading = [given.pop(name) for name in names[: len(rest)]]
        original(self, actual, *leading, *rest[len(names) :], **given)
        self.args = args

    def wait(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        status = original(self, *args, **kwargs)
        note_failure(self.args, status)
        return status

    def system(original: Any, command: Any) -> Any:
        environment.completed(None)
        status = original(translated(command, is_shell=True))
        note_failure(command, status >> 8)
        return status

    def execute(original: Any, path: Any, argv: Any, env: Any = None) -> Any:
        program = on_disk(changes, path, os.getcwd())
        completed = environment.completed(env)
        given = () if completed is None else (completed,)
        return original(program, translated(argv, is_shell=False), *given)

    def note_uncaught_error() -> None:
        error = getattr(sys, "last_value", None)
        if is_enforced and error and re.search("Permission denied|readonly database", str(error)):
            view.journal.note_once("refused", f"{type(error).__name__}: {error}".splitlines()[0])

    replace(subprocess.Popen, "__init__", start)
    replace(subprocess.Popen, "wait", wait)
    replace(os, "system", system)
    for name in ("execv", "execve"):
        replace(os, name, execute)
    atexit.register(note_uncaught_error)
