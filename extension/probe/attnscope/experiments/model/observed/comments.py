"""Expectations that a script states or waives, as `# attnscope: expect[causal]`."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from attnscope.base.frames import outward
from attnscope.base.locations import Line, is_user_file, is_user_frame

PROPERTIES = ("future", "sample", "padding", "document", "cache", "positions", "gradients")
_COMMENT = re.compile(r"#\s*attnscope:\s*(expect|allow)\s*\[([^\]]*)\]", re.IGNORECASE)
_EXPECTATION = re.compile(r"(causal)|(padding|separator|length)\s*=\s*(\d+)")


class Stated(NamedTuple):
    value: int
    line: Line


class Comments:
    """Of the script's files on the stack, and of those that define the model's classes."""

    def __init__(self, model: nn.Module) -> None:
        self.expected: dict[str, Stated] = {}
        self.allowed: dict[str, Line] = {}
        self.unknown: list[tuple[str, Line]] = []
        for file in dict.fromkeys(_files_of(model)):
            for number, text in enumerate(linecache.getlines(file), 1):
                for verb, words in _COMMENT.findall(text) if "#" in text else ():
                    for word in words.lower().split(","):
                        self._add(verb.lower(), word.strip(), (file, number))

    def _add(self, verb: str, word: str, line: Line) -> None:
        if verb == "allow" and word in PROPERTIES:
            self.allowed[word] = line
        elif verb == "expect" and (match := _EXPECTATION.fullmatch(word)):
            self.expected[match[1] or match[2]] = Stated(int(match[3] or 1), line)
        else:
            self.unknown.append((f"{verb}[{word}]", line))


def _files_of(model: nn.Module) -> Iterator[str]:
    yield from (each.f_code.co_filename for each in filter(is_user_frame, outward(sys._getframe())))
    for kind in dict.fromkeys(map(type, model.modules())):
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file and kind.__module__.partition(".")[0] != "torch" and is_user_file(file):
            yield file
        elif not file:  # a class of a notebook's cell
            methods = (each for each in vars(kind).values() if inspect.isfunction(each))
            files = (inspect.unwrap(each).__code__.co_filename for each in methods)
            yield from filter(is_user_file, files)
