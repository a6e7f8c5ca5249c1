"""`%%attnscope`, which checks a cell in the live kernel and shows the report under it."""

from __future__ import annotations

import argparse
import importlib
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from attnscope.base.options import positive
from attnscope.base.printing import say
from attnscope.base.settings import Settings, settings_in
from attnscope.capture.folder import new_capture, write_manifest
from attnscope.notebook.cells import Cell, CellNames, Shell, history_of, naming_lines
from attnscope.notebook.editor import Request, is_magic, take_request
from attnscope.notebook.engine import NoReport, diagnose, find_engine
from attnscope.notebook.errors import shown_errors
from attnscope.notebook.execute import Body, compile_body
from attnscope.notebook.inline import bundle_of, undiagnosed
from attnscope.recording.stopping import Stopped
from attnscope.start.block import is_recording, recording


class StoppedForNaN(FloatingPointError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the probe's frames."""
        return [f"FloatingPointError: {self}"]


def _refuse(message: str) -> NoReturn:
    raise importlib.import_module("IPython.core.error").UsageError(message)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _refuse(f"{message}. The cell was not run. %%attnscope? lists the options.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="%%attnscope",
        add_help=False,
        allow_abbrev=False,
        description="Runs the cell, and checks its attention. Weights, variables and files "
        "change as in any run of the cell.",
    )
    add = parser.add_argument
    add("--steps", metavar="N", type=positive(int), help="stop after this many optimizer steps")
    add("--watch", action="store_true", help="be cheap enough for a whole training")
    add("--gpu", metavar="NAME", help="also predict what this GPU's backend would do")
    add("--tokens", action="store_true", help="also record the model's raw inputs")
    add("--budget", metavar="MB", type=positive(float), help="of disk for tensors")
    add("--out", metavar="DIR", help="a new or empty folder (default: in ./attnscope-captures)")
    add("--text", action="store_true", help="show no pictures, which keeps the notebook small")
    return parser


def register(shell: Shell) -> None:
    def attnscope(line: str, cell: str) -> None:
        __tracebackhide__ = True
        _check(shell, line, cell)

    attnscope.__doc__ = _parser().format_help()
    shell.register_magic_function(attnscope, "cell")


def _check(shell: Shell, line: str, source: str) -> None:
    __tracebackhide__ = True
    request = take_request(shell, source)
    try:
        words = shlex.split(line.replace("\\", "\\\\"), comments=True)
    except ValueError as error:
        _refuse(f"{error} in the options. The cell was not run.")
    asked = _parser().parse_args([*(request.options if request else []), *words])
    history = history_of(shell)
    is_typed = request is None or is_magic(request.cell.source)
    try:
        body = compile_body(shell, source, int(is_typed))
    except SyntaxError as error:
        raise error.with_traceback(None) from None
    if body.awaits:
        _refuse("A cell with a top-level await cannot be checked. Await in a cell of its own.")
    if settings_in() or is_recording():  # as under `attnscope check`, which reports on it all
        shell.displayhook(body.run(shell))
        return
    try:
        importlib.import_module("torch")
    except ImportError as error:
        _refuse(f"This kernel ({sys.executable}) has no PyTorch: {error}.")
    # A front end that keeps no history, such as a dashboard, still gets the cell's own lines.
    cells = [*history, Cell("cell", f"%%attnscope\n{source}")]
    if request:
        cells = [request.cell, *request.others, *cells]
    settings = Settings(
        _capture_for(asked.out, request, cells[0].name),
        is_watch=asked.watch,
        steps=asked.steps,
        # A stand-in for compiled code would stay in the kernel.
        compile="keep",
        budget_mb=asked.budget,
        may_write=True,
        keeps_tokens=asked.tokens,
    )
    with naming_lines(shell, CellNames(shell, cells)):
        _run(shell, body, settings, lambda: _show(settings.capture, asked, request))


def _capture_for(out: str | None, request: Request | None, name: str) -> Path:
    command = [sys.executable, name]
    try:
        if request is None:
            return new_capture(out, command)
        write_manifest(Path(request.capture), command)
        return Path(request.capture)
    except OSError as error:
        _refuse(f"The capture cannot be written: {error}. Name another folder with --out.")


def _run(shell: Shell, body: Body, settings: Settings, show_report: Callable[[], None]) -> None:
    """The report comes before a traceback, which ends a cell's output."""
    __tracebackhide__ = True
    errors: list[BaseException] = []
    try:
        with recording(settings), shown_errors(shell) as errors:
            value = body.run(shell)
            if errors:
                raise errors[0]
    except Stopped as stop:
        show_report()
        if stop.code:
            raise StoppedForNaN("Attnscope stopped the cell at its first NaN or Inf.") from None
        say(f"stopped the cell after step {settings.steps}, so the rest of it did not run.")
    except BaseException as error:
        show_report()
        if not any(error is each for each in errors):
            raise
    else:
        shell.displayhook(value)
        show_report()


def _show(capture: Path, asked: argparse.Namespace, request: Request | None) -> None:
    options = [
        *(request.report_options if request else []),
        *([f"--gpu={asked.gpu}"] if asked.gpu else []),
    ]
    try:
        command, env = (request.engine, request.env) if request else (find_engine(), {})
        reports = diagnose(command, capture, options, env, pictures=not asked.text)
    except NoReport as error:
        reports = undiagnosed(capture, str(error))
    importlib.import_module("IPython.display").publish_display_data(bundle_of(reports))
