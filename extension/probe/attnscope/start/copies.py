"""Runs edited copies in place of source files, under the files' own names, to try a fix."""

from __future__ import annotations

import io
import json
import os
import sys
import tokenize
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from attnscope.base.patching import Function, patch


class _Copies:
    def __init__(self, capture: Path, texts: dict[str, str]) -> None:
        self._listing = capture.absolute() / "sources.jsonl"
        self._texts = texts
        self._by_real_path = {_real(file): file for file in texts}
        self._names = {_name(file) for file in (*texts, *self._by_real_path)}

    def find(self, path: object) -> str | None:
        """The replaced file that a path leads to, as the engine spelt it."""
        # The name is tested first, since this is asked about every import.
        if not isinstance(path, (str, os.PathLike)) or _name(path) not in self._names:
            return None
        return self._by_real_path.get(_real(path))

    def text_of(self, file: str) -> str:
        return self._texts[file]

    def load(self, file: str) -> str:
        """The text to run. The engine reads the listing to learn that the copy was used."""
        with self._listing.open("a") as listing:
            listing.write(json.dumps({"copy": file}) + "\n")
        return self.text_of(file)


def use_copies(capture: Path) -> None:
    """Does nothing unless the engine has left copies in the capture."""
    try:
        copies = _Copies(capture, json.loads((capture / "copies.json").read_bytes()))
    except FileNotFoundError:
        return

    def get_code(original: Function, loader: SourceFileLoader, fullname: str) -> Any:
        """For imports and `python -m`. It neither reads nor writes a .pyc."""
        file = copies.find(loader.path)
        return _compiled(copies.load(file), loader.path) if file else original(loader, fullname)

    def open_code(original: Function, path: str) -> Any:
        """For runpy, by which multiprocessing's spawn runs the main script again."""
        file = copies.find(path)
        return io.BytesIO(_encoded(copies.load(file))) if file else original(path)

    def open_text(original: Function, filename: Any) -> Any:
        """For linecache, and so for inspect, tracebacks and the lines that the probe quotes."""
        file = copies.find(filename)
        return io.StringIO(copies.text_of(file), newline=None) if file else original(filename)

    patch(SourceFileLoader, "get_code", get_code)
    patch(io, "open_code", open_code)
    patch(tokenize, "open", open_text)
    if sys.excepthook is sys.__excepthook__:  # before Python 3.13 it reads the real file, in C
        sys.excepthook = traceback.print_exception
    # An audit hook slows the process and cannot be removed, so it is added only where needed.
    if copies.find(next(iter(getattr(sys, "argv", ())), None)):
        _replace_main_script(copies)


def _replace_main_script(copies: _Copies) -> None:
    """The interpreter reads its script in C, just after this event, unless a hook raises."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "cpython.run_file" and (file := copies.find(arguments[0])):
            _run_as_main(copies.load(file), arguments[0])

    vars(on_event)["__cantrace__"] = True  # or debuggers and profilers would not see the script
    sys.addaudithook(on_event)


def _run_as_main(text: str, path: str) -> NoReturn:
    main = vars(sys.modules["__main__"])
    main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    try:
        exec(_compiled(text, path), main)
    except Exception as error:
        # As the interpreter does, but with a traceback that starts in the script.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, frames
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise SystemExit(1) from None
    raise SystemExit


def _compiled(text: str, path: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


def _encoded(text: str) -> bytes:
    """In the encoding that its first lines declare."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)


def _real(path: str | os.PathLike[str]) -> str:
    return os.path.normcase(os.path.realpath(path))


def _name(path: str | os.PathLike[str]) -> str:
    return os.path.normcase(os.path.basename(path))
