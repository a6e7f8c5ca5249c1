"""Names the lines of IPython's code by their cell. IPython's own names are temporary files."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from attnscope.base.locations import Line, WrittenLine, rename_lines

# An InteractiveShell. IPython is imported only where it is running.
Shell = Any


class Cell(NamedTuple):
    """As it was typed, with its magics."""

    name: str
    source: str


def cell_name(notebook: str, index: int) -> str:
    """Cells of every kind count, from 1. extension/model/cells.ts reads this form."""
    return f"{notebook}:cell {index + 1}"


def running_number(shell: Shell) -> int:
    """Of the running cell's prompt. Releases of IPython differ on when the shell's count moves."""
    return getattr(shell.displayhook.exec_result, "execution_count", None) or 0


def history_of(shell: Shell) -> list[Cell]:
    """The cells that the kernel has run, the newest first, named by their prompts."""
    typed = shell.history_manager.input_hist_raw[:0:-1] if shell.history_manager else []
    # `%reset` empties the history and keeps the count, so the numbers are counted from the end.
    newest = running_number(shell) or len(typed)
    return [Cell(f"In[{newest - age}]", source) for age, source in enumerate(typed)]


class CellNames:
    """Of two cells with the same code, the earlier in `cells` gives the name."""

    def __init__(self, shell: Shell, cells: list[Cell]) -> None:
        self._shell, self._cells = shell, cells
        self._lines: dict[str, list[WrittenLine]] = {}

    def add(self, cell: Cell) -> None:
        """Call it before the cell runs. An earlier cell with the same code keeps its own lines."""
        for file in list(linecache.cache):
            self((file, 1))
        self._cells.insert(0, cell)

    def __call__(self, line: Line) -> WrittenLine | None:
        file, number = line
        if file not in self._lines:
            self._lines[file] = self._lines_of(file)
        lines = self._lines[file]
        return lines[max(1, min(number, len(lines))) - 1] if lines else None

    def _lines_of(self, file: str) -> list[WrittenLine]:
        entry: tuple[Any, ...] = linecache.cache.get(file, ())
        # A cell has no file, unless a debugger has written one. Since IPython 8 it has no time.
        if len(entry) < 3 or (entry[1] is not None and os.path.exists(file)):
            return []
        code: list[str] = entry[2]
        plain = [each.strip() for each in code if each.strip() and "get_ipython()" not in each]
        for name, source in self._cells:
            # A prompt's `>>>` or `...` is stripped, so this is only a test for a substring.
            if all(each in source for each in plain[-3:]):
                typed = source.splitlines()
                start = next((at for at in _starts(typed) if self._gives(typed[at:], code)), None)
                if start is not None:
                    rows = _rows_in(typed, start, code)
                    return [WrittenLine(name, row + 1, typed[row]) for row in rows]
        return []

    def _gives(self, typed: list[str], code: list[str]) -> bool:
        try:
            transformed = self._shell.input_transformer_manager.transform_cell("\n".join(typed))
        except Exception:  # IPython then compiles the cell as it is
            transformed = "\n".join(typed)
        return _filled(transformed.splitlines()) == _filled(code)


def _filled(lines: list[str]) -> list[str]:
    return [each.strip() for each in lines if each.strip()]


def _starts(typed: list[str]) -> Iterator[int]:
    """Where code may begin: at the cell's first line, and after each cell magic there."""
    for at, line in enumerate(typed):
        if line.strip():
            yield at
            if not line.lstrip().startswith("%%"):
                return


def _rows_in(typed: list[str], start: int, code: list[str]) -> list[int]:
    """For each line of `code`, its row in the cell. A magic's continued lines become one."""
    ours, theirs = ([each.strip() for each in lines] for lines in (code, typed[start:]))
    rows: list[int] = []
    for _, begin, end, first, _ in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        rows += (min(start + first + at, len(typed) - 1) for at in range(end - begin))
    return rows


class _NamingCompiler:
    """`%%time` compiles every cell as `<timed exec>`, which has no lines to name or to quote."""

    def __init__(self, shell: Shell) -> None:
        self._shell, self._compiler = shell, shell.compile
        # By the id of the magic's frame, since `%time` may run inside `%%time`.
        self._parsed: dict[int, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiler, name)

    def ast_parse(self, source: str, *args: Any, **kwargs: Any) -> Any:
        self._parsed[id(sys._getframe(1))] = source
        return self._compiler.ast_parse(source, *args, **kwargs)

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        magic = sys._getframe(1)
        # For `%time` there is no cell, and its own line is the one to name.
        is_timed_cell = filename.startswith("<timed ") and magic.f_locals.get("cell")
        if is_timed_cell and id(magic) in self._parsed:
            filename = self._compiler.cache(self._parsed[id(magic)], running_number(self._shell))
        return self._compiler(source, filename, *args, **kwargs)


@contextmanager
def naming_lines(shell: Shell, names: CellNames) -> Iterator[None]:
    compiler, shell.compile = shell.compile, _NamingCompiler(shell)
    rename_lines(names)
    try:
        yield
    finally:
        rename_lines(None)
        shell.compile = compiler
