"""Sets writes aside for a command that is not Python, such as `bash run.sh`, and execs it."""

from __future__ import annotations

import errno
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from attnscope.base.printing import say
from attnscope.setting_aside import NOT_RUN, protect
from attnscope.setting_aside.arguments import is_python
from attnscope.setting_aside.commands import restore_signals
from attnscope.setting_aside.journal import Journal


def starts_with_python(program: str) -> bool:
    """As the engine's launcher.ts decides it."""
    with suppress(OSError), open(program, "rb") as file:
        line = os.fsdecode(file.readline(256))
        if line.startswith("#!") and any(map(is_python, line[2:].split())):
            return True
    return is_python(program)


def launch(program: str, command: list[str]) -> NoReturn:
    capture, text = Path(os.environ["ATTNSCOPE_CAPTURE"]), shlex.join(command)
    try:
        _, is_enforced = protect(capture)
        Journal(capture).note_once("wrapper" if is_enforced else "unprotected", text)
    except OSError as error:
        say(NOT_RUN.format(error))
        sys.exit(2)
    restore_signals()
    try:
        os.execv(program, command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a shell script with no #! line
            os.execv("/bin/sh", ["sh", program, *command[1:]])
        say(f"{command[0]} could not be started: {error.strerror}.")
        sys.exit(127)


def main() -> None:
    launch(sys.argv[1], sys.argv[2:])
