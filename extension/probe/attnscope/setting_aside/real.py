"""The file functions as they were before any was replaced, and helpers that use only those."""

from __future__ import annotations

import os
import stat
from _io import open as _open
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import os as real
else:
    real = SimpleNamespace(**vars(os))

__all__ = ["copy_file", "is_folder", "make_folders", "mode_of", "real", "remove_tree"]


def mode_of(path: str) -> int:
    """Of a link itself, and 0 where there is nothing."""
    try:
        return real.lstat(path).st_mode
    except OSError:
        return 0


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(mode_of(path))


def make_folders(path: str) -> None:
    if not mode_of(path):
        make_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            real.mkdir(path)


def remove_tree(path: str) -> None:
    with suppress(FileNotFoundError):
        if is_folder(path):
            for name in real.listdir(path):
                remove_tree(os.path.join(path, name))
            real.rmdir(path)
        else:
            real.unlink(path)


def copy_file(source: str, target: str, *, with_content: bool = True) -> None:
    status = real.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        real.symlink(real.readlink(source), target)
        return
    with _open(target, "wb") as copy:
        if with_content:
            with _open(source, "rb") as original:
                while chunk := original.read(2**22):
                    copy.write(chunk)
    real.chmod(target, stat.S_IMODE(status.st_mode))
    real.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
