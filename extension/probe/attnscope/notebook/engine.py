"""Has the `attnscope` command diagnose a capture, since the probe judges nothing."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

COMMAND_VARIABLE = "ATTNSCOPE_CLI"
_EDITOR_FOLDERS = (
    ".vscode*/extensions",
    ".cursor*/extensions",
    ".local/share/code-server/extensions",
)


class Reports(NamedTuple):
    text: str
    html: str | None


class NoReport(Exception):
    """Its message says why, as a sentence."""


def find_engine() -> list[str]:
    """The command: as named, beside this probe, on PATH, or in an editor's extensions."""
    if named := os.environ.get(COMMAND_VARIABLE):
        if command := _command_for(Path(named).expanduser()):
            return command
        raise NoReport(f"{COMMAND_VARIABLE} names {named}, which is missing or has no Node.")
    installed = [
        each
        for folder in _EDITOR_FOLDERS
        for each in Path(os.path.expanduser("~")).glob(
            f"{folder}/attnscope.attnscope-*/dist/cli.js"
        )
    ]
    on_path = shutil.which("attnscope")
    for file in (
        Path(__file__).absolute().parents[3] / "cli.js",
        *([Path(on_path)] if on_path else []),
        *sorted(installed, key=os.path.getmtime, reverse=True),
    ):
        if command := _command_for(file):
            return command
    raise NoReport(
        "The attnscope command, which makes the report, was not found on the kernel's machine. "
        f"Put it on the kernel's PATH, or set {COMMAND_VARIABLE} to its dist/cli.js."
    )


def _command_for(file: Path) -> list[str] | None:
    if file.suffix in (".cmd", ".CMD", ".bat"):  # npm's shim, which only a shell can start
        file = file.parent / "node_modules" / "attnscope" / "dist" / "cli.js"
    if not file.is_file():
        return None
    if file.suffix != ".js":
        return [str(file)]
    if not file.with_name("engine.js").is_file():
        return None
    node = shutil.which("node", path=str(file.parent / "runtime")) or shutil.which("node")
    return [node, str(file)] if node else None


def diagnose(
    command: list[str], capture: Path, options: list[str], env: dict[str, str], *, pictures: bool
) -> Reports:
    with tempfile.TemporaryDirectory(prefix="attnscope-") as folder:
        page = Path(folder, "report.html")
        html = ["--html", str(page)] if pictures else []
        try:
            ended = subprocess.run(
                [*command, "report", *options, *html, str(capture)],
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise NoReport(f"{command[0]} could not be started: {error.strerror}.") from None
        text = ended.stdout.removesuffix(f"HTML report: {page}\n").strip()
        if not text or ended.returncode not in (0, 1, 2):
            why = ended.stderr.strip()[-600:] or f"it exited with status {ended.returncode}"
            raise NoReport(f"The attnscope command made no report: {why.rstrip('.')}.")
        if str(capture) not in text:
            text += f"\nCapture: {capture}"
        return Reports(text, page.read_text(encoding="utf-8") if page.exists() else None)
