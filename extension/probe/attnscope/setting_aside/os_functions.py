"""Replaces `open` and the functions of `os`, which shutil, pathlib and glob call."""

from __future__ import annotations

import builtins
import io
import os
import stat
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any

from attnscope.base.patching import Function
from attnscope.setting_aside.changes import Changes
from attnscope.setting_aside.real import real
from attnscope.setting_aside.replacing import rebind, replace
from attnscope.setting_aside.view import View

_READING = "stat access listxattr getxattr statvfs pathconf chdir"
_UPDATING = "chmod chown chflags utime truncate setxattr removexattr"
_HOLDERS = "pathlib pathlib._local glob tokenize tarfile bz2 tempfile shutil"


def patch(changes: Changes) -> None:
    view = changes.view

    def os_open(original: Any, path: Any, flags: int, mode: int = 0o777, **kwargs: Any) -> Any:
        actual = changes.for_opening(path, flags, kwargs.get("dir_fd"))
        return _call(original, path, actual, (flags, mode), kwargs)

    def opener(path: Any, flags: int) -> Any:
        return os_open(real.open, path, flags, 0o666)

    def with_opener(position: int) -> Function:
        """An opener leaves the file's `name` as the script gave it."""

        def around(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            given = args[position] if len(args) > position else kwargs.pop("opener", None)
            return original(*args[:position], **kwargs, opener=given or opener)

        return around

    def symlink(original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        return original(src, changes.for_creating(dst, kwargs.get("dir_fd")), *args, **kwargs)

    def two_paths(change: Callable[[Any, Any, Any, Any], None]) -> Function:
        def around(_: Any, src: Any, dst: Any, **kwargs: Any) -> None:
            change(src, dst, kwargs.get("src_dir_fd"), kwargs.get("dst_dir_fd"))

        return around

    def removing(as_folder: bool) -> Function:
        return lambda _, path, dir_fd=None: changes.remove(path, dir_fd, as_folder=as_folder)

    table: dict[str, Function] = {
        _READING: _translating(view.for_reading),
        "lstat readlink": _translating(view.for_reading, follow=False),
        _UPDATING: _translating(changes.for_updating),
        "lchmod lchown lchflags": _translating(changes.for_updating, follow=False),
        "mkdir": _translating(lambda path, fd, _: changes.for_creating(path, fd, "made")),
        "mkfifo mknod": _translating(lambda path, fd, _: changes.for_creating(path, fd)),
        "open": os_open,
        "symlink": symlink,
        "link": two_paths(changes.link),
        "rename replace": two_paths(changes.rename),
        "remove unlink": removing(as_folder=False),
        "rmdir": removing(as_folder=True),
        "listdir": lambda original, path=None: _list(view, original, path, _names),
        "scandir": lambda original, path=None: _list(view, original, path, _Listing),
        "getcwd": lambda original: view.as_seen(original()),
        "getcwdb": lambda _: os.fsencode(os.getcwd()),
    }
    abilities = [value for name, value in vars(os).items() if name.startswith("supports_")]
    for names, around in table.items():
        for name in names.split():
            replace(os, name, around)
            for able in abilities:
                if isinstance(able, set) and getattr(real, name, None) in able:
                    able.add(getattr(os, name))
    for name in ("exists", "lexists", "isfile", "isdir"):
        if isinstance(getattr(os.path, name), BuiltinFunctionType):  # on Windows
            replace(os.path, name, _translating(view.for_reading, follow=name != "lexists"))
    for owner in (builtins, io):
        replace(owner, "open", with_opener(7))
    replace(io, "FileIO", with_opener(3))
    replace(io, "open_code", _translating(view.for_reading))
    rebind(*_HOLDERS.split())


def _translating(translate: Callable[[Any, Any, bool], Any], follow: bool = True) -> Function:
    def around(original: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        actual = translate(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", follow))
        return _call(original, path, actual, args, kwargs)

    return around


def _call(function: Any, path: Any, actual: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return function(actual, *args, **kwargs)
    except OSError as error:
        if actual is not path:
            error.filename = os.fspath(path)
        raise


def _list(view: View, original: Any, path: Any, make: Callable[[Any, list[Any]], Any]) -> Any:
    name, dir_fd = (".", path) if path is None or isinstance(path, int) else (path, None)
    folder = view.entry(name, dir_fd)
    if folder is None or (
        view.is_listed_as_it_is(folder) and view.for_reading(name, dir_fd) is name
    ):
        return original(path)
    names = _call(lambda _: view.names_in(folder), name, folder.actual, (), {})
    shown = "" if dir_fd is not None else os.fspath(name)
    if isinstance(shown, bytes):
        return make((shown, os.fsencode(folder.path)), [os.fsencode(each) for each in names])
    return make((shown, folder.path), names)


def _names(_: Any, names: list[Any]) -> list[Any]:
    return names


class _DirEntry:
    def __init__(self, shown_folder: Any, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(shown_folder, name)
        self._absolute = os.path.join(folder, name)
        self._statuses: dict[bool, os.stat_result] = {}

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        if follow_symlinks not in self._statuses:
            status = os.stat(self._absolute, follow_symlinks=follow_symlinks)
            self._statuses[follow_symlinks] = status
        return self._statuses[follow_symlinks]

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow_symlinks: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow_symlinks).st_mode
        except FileNotFoundError:
            return 0


class _Listing(Iterator[_DirEntry]):
    """As `os.scandir` returns it."""

    def __init__(self, folder: tuple[Any, Any], names: list[Any]) -> None:
        self._entries = (_DirEntry(*folder, name) for name in names)

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()
