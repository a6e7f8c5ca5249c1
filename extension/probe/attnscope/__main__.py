"""`python -m attnscope train.py`: watches a run on a machine that has no editor."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from attnscope import __version__
from attnscope.base.options import positive
from attnscope.base.printing import say
from attnscope.base.settings import COMPILE_CHOICES, Settings, settings_in
from attnscope.capture.folder import is_first_rank, new_capture
from attnscope.setting_aside.journal import Journal
from attnscope.setting_aside.launcher import launch, starts_with_python
from attnscope.setting_aside.place import place_for
from attnscope.start.launch import FIRST_PROCESS

_USAGE = """python -m attnscope [options] SCRIPT [ARG...]
       python -m attnscope [options] -m MODULE [ARG...]
       python -m attnscope [options] -- COMMAND..."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="attnscope",
        usage=_USAGE,
        allow_abbrev=False,
        description="Runs a script unchanged until its attention goes NaN, and leaves a capture "
        "for the editor or `attnscope report`.",
    )
    add = parser.add_argument
    add("--version", action="version", version=__version__)
    add("--out", metavar="DIR", help="a new or empty folder (default: in ./attnscope-captures)")
    add("--check", action="store_true", help="trace every step deeply, which is slower")
    add("--steps", metavar="N", type=positive(int), help="stop after this many optimizer steps")
    add("--budget", metavar="MB", type=positive(float), help="of disk for tensors, per process")
    add("--compile", choices=COMPILE_CHOICES, help="what runs in place of compiled code")
    add("--cpu", action="store_true", help="run a CUDA script on the CPU")
    add("--write", action="store_true", help="with --check: let the script change files")
    add("--tokens", action="store_true", help="also record the model's raw inputs")
    add("--tensorboard", metavar="DIR", help="write each head's health there")
    add("--health-every", metavar="N", type=positive(int), help="measure heads every N steps")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, as with python -m")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _recording(asked: argparse.Namespace, command: list[str]) -> dict[str, str]:
    """The environment in which the command is recorded."""
    capture = new_capture(asked.out, command)
    if is_first_rank():
        say(f"recording into {capture}")
        if asked.check and not asked.write:
            aside = place_for(os.path.realpath(capture)).aside
            say(f"files that the script writes go to {aside} instead, unless you pass --write")
    settings = Settings(
        capture,
        is_watch=not asked.check,
        steps=asked.steps,
        compile=asked.compile,
        on_cpu=asked.cpu,
        budget_mb=asked.budget,
        is_standalone=True,
        may_write=asked.write,
        keeps_tokens=asked.tokens,
        tensorboard=asked.tensorboard and Path(asked.tensorboard).absolute(),
        health_every=asked.health_every,
    )
    paths = [str(Path(__file__).absolute().with_name("boot")), os.environ.get("PYTHONPATH")]
    return {
        **{name: value for name, value in os.environ.items() if name != FIRST_PROCESS},
        **settings.as_environment(),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }


def _protect_wrapper(program: str, command: list[str], environment: dict[str, str]) -> None:
    if sys.platform == "win32":
        Journal(Path(environment["ATTNSCOPE_CAPTURE"])).note_once("unprotected", " ".join(command))
        return
    os.environ.clear()
    os.environ.update(environment)
    launch(program, command)


def main() -> None:
    parser = _parser()
    asked = parser.parse_args()
    if asked.module:
        command = [sys.executable, "-m", *asked.module, *asked.command]
    elif asked.command[:1] == ["--"]:
        command = asked.command[1:]
    else:
        command = [sys.executable, *asked.command] if asked.command else []
        if command and not os.path.exists(command[1]):
            parser.error(f"there is no script at {command[1]}; put -- before a command")
        if command and command[1].lower().endswith(".ipynb"):
            command[1:1] = ["-m", "attnscope.notebook"]
    if asked.tensorboard and asked.check and not asked.write:
        parser.error("a check sets files aside, so --tensorboard needs --write")
    if not command:
        parser.error("name a script, a module or a command")
    program = shutil.which(command[0]) or parser.error(f"{command[0]} was not found")
    environment = dict(os.environ)
    if settings_in() is None:  # otherwise an engine is recording the whole command already
        try:
            environment = _recording(asked, command)
        except OSError as error:
            parser.error(f"the capture cannot be written: {error}")
        if asked.check and not asked.write and not starts_with_python(program):
            _protect_wrapper(program, command, environment)
    if sys.platform == "win32":
        # Ctrl+C reaches the script too, and subprocess would kill it before it has cleaned up.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([program, *command[1:]], env=environment))
    # The script takes this process's place, so a scheduler's signals reach it as they always did.
    os.execve(program, command, environment)


main()
