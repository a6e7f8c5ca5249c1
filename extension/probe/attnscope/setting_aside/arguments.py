"""Rewrites a program's arguments to the paths of the set-aside copies."""

from __future__ import annotations

import os
import re
import shlex
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.commands import OPTIONS
from attnscope.setting_aside.real import is_folder, mode_of

# They open none of their arguments, or in git's case none outside its repository.
_LEFT_ALONE = ("echo", "printf", "basename", "dirname", "git")
_BEFORE_PROGRAM = ("env", "exec", "nohup", "time", "if", "then", "else", "do", "!", "{")
# A whole word with its quotes, a redirection, or what ends a command.
_TOKEN = r"""(?:[^\s;&|<>()'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[<>]+&?|[;&|()\n]"""


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*t?(\.exe)?", os.path.basename(program)))


def for_program(changes: Changes, words: list[Any], cwd: str) -> list[Any]:
    program = os.fsdecode(words[0])
    folder, name = os.path.split(program)
    if name in OPTIONS:  # one of commands.py's, which resolves paths itself
        return [name, *words[1:]] if folder in ("/bin", "/usr/bin") else words
    if name in _LEFT_ALONE:
        return words
    named: Sequence[int] = range(0 if folder else 1, len(words))
    if is_python(name):  # Python needs only its script's path rewritten
        named = [at for at in named if at == 0 or str(words[at]).endswith(".py")][
            : 1 + bool(folder)
        ]
    return [on_disk(changes, word, cwd) if at in named else word for at, word in enumerate(words)]


def for_shell(changes: Changes, text: str, cwd: str) -> str:
    """Treats each simple command as `for_program` does. A word with a variable stays as it is."""
    if "<<" in text:
        return text
    replaced: dict[tuple[int, int], str] = {}
    tokens: list[re.Match[str]] = []
    folders, is_redirected = [cwd], False

    def note(token: re.Match[str], word: str) -> None:
        if word != _unquoted(token) and not set("$`") & set(token[0]):
            replaced[token.span()] = shlex.quote(word)

    for token in re.finditer(_TOKEN, text + "\n"):
        if token[0][0] in "<>":
            is_redirected = True
        elif token[0] not in ";&|()\n":
            if is_redirected:
                note(token, on_disk(changes, _unquoted(token), folders[-1]))
            elif tokens or not (token[0] in _BEFORE_PROGRAM or "=" in token[0]):
                tokens.append(token)
            is_redirected = False
        else:
            words = [_unquoted(each) for each in tokens]
            for each, word in zip(tokens, words and for_program(changes, words, folders[-1])):
                note(each, word)
                # The shell would match it against the real files.
                if words[0] in OPTIONS and "*" in word and not set("$`~{") & set(each[0]):
                    replaced[each.span()] = shlex.quote(word)
            if words[:1] == ["cd"]:
                folders[-1] = os.path.join(folders[-1], os.path.expanduser([*words, "~"][1]))
            if token[0] in "()":
                folders = [*folders, folders[-1]] if token[0] == "(" else folders[:-1] or folders
            tokens, is_redirected = [], False
    for (start, end), word in sorted(replaced.items(), reverse=True):
        text = text[:start] + word + text[end:]
    return text


def _unquoted(token: re.Match[str]) -> str:
    return "".join(shlex.split(token[0]))


def on_disk(changes: Changes, word: Any, cwd: str) -> Any:
    """The copy's path, or the word unchanged if it finds the right file from `cwd`."""
    text = os.fspath(word) if isinstance(word, os.PathLike) else word
    if not isinstance(text, str) or not text or "\0" in text:
        return word
    view, path = changes.view, os.path.join(cwd, text)
    with suppress(OSError):
        actual = view.for_reading(path)
        if os.path.normpath(actual) == os.path.normpath(os.path.join(view.for_reading(cwd), text)):
            return _new_output(changes, text) or word
        # A bare word such as `log` is more often a subcommand than a folder.
        is_path = os.sep in text or "." in text or stat.S_ISREG(mode_of(actual))
        if is_path and mode_of(os.path.dirname(actual)):
            return changes.for_native_reading(path)
    return word


def _new_output(changes: Changes, path: str) -> str | None:
    """The copy's path for a new file in a changed folder, such as a compiler's output."""
    entry = changes.view.entry(path) if os.path.isabs(path) else None
    if entry is None or entry.is_writable or mode_of(entry.actual):
        return None
    return entry.copy if is_folder(entry.parent.copy) else None
