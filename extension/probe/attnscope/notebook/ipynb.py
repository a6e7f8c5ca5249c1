"""Reads the code cells of a saved notebook, in nbformat 3 or 4."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from attnscope.notebook.cells import Cell, cell_name

_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)


class NotebookError(Exception):
    """extension/analysis/report/exception-problem.ts knows it by its name."""


class SavedCell(NamedTuple):
    cell: Cell
    # It has the tag `raises-exception`.
    may_raise: bool


def read_notebook(path: str) -> list[SavedCell]:
    name = Path(path).name
    content = _parsed(path, name)
    try:
        language = _language(content.get("metadata") or {})
        if "python" not in language.lower():
            raise NotebookError(f"{name} is a notebook for {language}, not for Python")
        sheets = content.get("worksheets", [content])
        listed = [each for sheet in sheets for each in sheet["cells"]]
        cells = [_code_in(each, cell_name(path, at)) for at, each in enumerate(listed)]
    except (AttributeError, KeyError, TypeError):
        raise NotebookError(f"{name} is JSON, but not a notebook in nbformat 3 or 4") from None
    if not any(cells):
        raise NotebookError(f"{name} has no Python code to run")
    return list(filter(None, cells))


def _parsed(path: str, name: str) -> Any:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise NotebookError(f"{name} cannot be read: {error.strerror}") from None
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        why = f"byte {error.start} is not UTF-8"
    except json.JSONDecodeError as error:
        why = f"{error.msg} on line {error.lineno}".replace(" at on ", " on ")
    except RecursionError:
        why = "it is nested too deeply"
    if not data.strip():
        why = "the file is empty"
    elif _CONFLICT.search(data):
        why = "it has the markers of a merge conflict"
    elif data.startswith(b"version https://git-lfs"):
        why = "it is a Git LFS pointer"
    raise NotebookError(f"{name} is not valid JSON: {why}")


def _language(metadata: Any) -> str:
    kernel, info = (metadata.get(key) or {} for key in ("kernelspec", "language_info"))
    return str(kernel.get("language") or info.get("name") or metadata.get("language") or "python")


def _code_in(saved: Any, name: str) -> SavedCell | None:
    if saved["cell_type"] != "code":
        return None
    metadata = saved.get("metadata") or {}
    tags = metadata.get("tags") or []
    lines = saved["source"] if "source" in saved else saved["input"]
    # nbformat 2 lists lines without their ends.
    has_ends = isinstance(lines, str) or "source" in saved or any("\n" in each for each in lines)
    source = re.sub(r"\r\n?", "\n", ("" if has_ends else "\n").join(lines))
    if "skip-execution" in tags or not source.strip():
        return None
    return SavedCell(Cell(name, source), "raises-exception" in tags)
