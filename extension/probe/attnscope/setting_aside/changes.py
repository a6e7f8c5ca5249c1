"""Makes each change to a copy. No function here writes to a real file outside a writable folder."""

from __future__ import annotations

import errno
import os
import stat
import threading
from contextlib import suppress
from typing import Any

from attnscope.setting_aside.real import (
    copy_file,
    is_folder,
    make_folders,
    mode_of,
    real,
    remove_tree,
)
from attnscope.setting_aside.view import Entry, View, os_error

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Changes:
    """A change is journaled before it is made, so none is unreported if the process is killed."""

    def __init__(self, view: View) -> None:
        self.view = view

    def for_opening(self, path: Any, flags: int, dir_fd: int | None = None) -> Any:
        follow = not flags & (os.O_EXCL | getattr(os, "O_NOFOLLOW", 0))
        if not flags & WRITING_FLAGS:
            return self.view.for_reading(path, dir_fd, follow)
        entry = self.view.entry(path, dir_fd, follow)
        if entry is None or entry.is_writable:
            return self.view.for_reading(path, dir_fd, follow)
        mode = mode_of(entry.actual)
        if stat.S_ISDIR(mode):  # an error, or O_TMPFILE
            return self._folder_copy(entry)
        if mode and flags & os.O_EXCL:
            raise os_error(errno.EEXIST, path)
        if mode and not (stat.S_ISREG(mode) and real.access(entry.actual, os.W_OK)):
            return entry.actual  # a pipe or a device, or else the system refuses it
        if mode:
            return self.copied(entry, with_content=not flags & os.O_TRUNC)
        if not flags & os.O_CREAT:
            raise os_error(errno.ENOENT, path)
        return self._new(entry, path, "written")

    def for_creating(self, path: Any, dir_fd: int | None, kind: str = "written") -> Any:
        entry = self.view.entry(path, dir_fd, follow=False)
        if entry is None or entry.is_writable:
            return self.view.for_reading(path, dir_fd, follow=False)
        if mode_of(entry.actual):
            raise os_error(errno.EEXIST, path)
        return self._new(entry, path, kind)

    def for_updating(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        entry = self.view.entry(path, dir_fd, follow)
        if entry is None or entry.is_writable:
            return self.view.for_reading(path, dir_fd, follow)
        mode = mode_of(entry.actual)
        if not mode:
            raise os_error(errno.ENOENT, path)
        if stat.S_ISDIR(mode):
            return self._folder_copy(entry)
        return self.copied(entry) if stat.S_ISREG(mode) or stat.S_ISLNK(mode) else entry.actual

    def for_native_reading(self, path: Any) -> Any:
        """A path that names the same file in native code and, if it is passed back, in Python."""
        actual = self.view.for_reading(path)
        entry = None if actual is path else self.view.entry(path)
        if entry and entry.original == entry.actual != entry.path and mode_of(entry.actual):
            # It was renamed, so Python no longer finds it under its real name.
            return self._folder_copy(entry) if is_folder(entry.actual) else self.copied(entry)
        return actual

    def copied(self, entry: Entry, *, with_content: bool = True) -> str:
        if entry.changed is None or not mode_of(entry.copy):
            self.view.journal.append(written=entry.path)
        if not mode_of(entry.copy):
            make_folders(entry.parent.copy)
            name = f".{os.getpid()}-{threading.get_ident()}"
            partial = os.path.join(self.view.folders.aside, name)
            try:
                copy_file(entry.actual, partial, with_content=with_content)
                _publish(partial, entry.copy)
            finally:
                remove_tree(partial)
        return entry.copy

    def remove(self, path: Any, dir_fd: int | None, *, as_folder: bool) -> None:
        entry = self.view.entry(path, dir_fd, follow=False)
        if entry is None or entry.is_writable:
            actual = self.view.for_reading(path, dir_fd, follow=False)
            (real.rmdir if as_folder else real.unlink)(actual, dir_fd=dir_fd)
            return
        if not mode_of(entry.actual):
            raise os_error(errno.ENOENT, path)
        self._require_removable(entry, path, as_folder)
        self.view.journal.append(removed=entry.path, existed=bool(mode_of(entry.path)))
        remove_tree(entry.copy)

    def rename(self, old: Any, new: Any, old_fd: int | None, new_fd: int | None) -> None:
        source, target = self.view.entry(old, old_fd, False), self.view.entry(new, new_fd, False)
        if source is None or target is None:
            real.replace(old, new)  # raises the usual error
            return
        if source.is_writable and target.is_writable:
            real.replace(source.path, target.path)
            return
        if not mode_of(source.actual):
            raise os_error(errno.ENOENT, old)
        if source.path == target.path:
            return
        if target.path.startswith(source.path + os.sep):
            raise os_error(errno.EINVAL, old)
        self._require_folder(target.parent, new)
        if mode_of(target.actual):
            self._require_removable(target, new, is_folder(source.actual))
        if source.is_writable or target.is_writable:
            self._rename_by_copying(source, target)
            return
        has_copy = bool(mode_of(source.copy))
        if not has_copy or is_folder(target.copy):
            remove_tree(target.copy)
        if has_copy:
            make_folders(target.parent.copy)
            real.replace(source.copy, target.copy)
        existed = bool(mode_of(source.path))
        self.view.journal.append(renamed=source.path, to=target.path, existed=existed)

    def link(self, old: Any, new: Any, old_fd: int | None, new_fd: int | None) -> None:
        """A link to a real file would let a write reach it, so the link is to a copy."""
        source, target = self.for_updating(old, old_fd), self.for_creating(new, new_fd)
        try:
            real.link(source, target, src_dir_fd=old_fd, dst_dir_fd=new_fd)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copy_file(source, target)

    def _rename_by_copying(self, source: Entry, target: Entry) -> None:
        """Between a writable folder and a protected one, through the replaced functions."""
        import shutil

        partial = f"{target.path}.{os.getpid()}-{threading.get_ident()}"
        if is_folder(source.actual):
            shutil.copytree(source.path, partial, symlinks=True)
            os.replace(partial, target.path)
            shutil.rmtree(source.path)
        else:
            shutil.copy2(source.path, partial, follow_symlinks=False)
            os.replace(partial, target.path)
            os.unlink(source.path)

    def _new(self, entry: Entry, path: Any, kind: str) -> str:
        self._require_folder(entry.parent, path)
        self.view.journal.append(**{kind: entry.path})
        make_folders(entry.parent.copy)
        return entry.copy

    def _folder_copy(self, entry: Entry) -> str:
        if entry.changed is None:
            self.view.journal.append(made=entry.path, existed=True)
        make_folders(entry.copy)
        return entry.copy

    def _require_folder(self, folder: Entry, path: Any) -> None:
        mode = mode_of(folder.actual)
        if not stat.S_ISDIR(mode):
            raise os_error(errno.ENOTDIR if mode else errno.ENOENT, path)
        if not real.access(folder.actual, os.W_OK):
            raise os_error(errno.EACCES, path)

    def _require_removable(self, entry: Entry, path: Any, as_folder: bool) -> None:
        self._require_folder(entry.parent, path)
        if is_folder(entry.actual) != as_folder:
            raise os_error(errno.ENOTDIR if as_folder else errno.EISDIR, path)
        if as_folder and self.view.names_in(entry):
            raise os_error(errno.ENOTEMPTY, path)


def _publish(partial: str, path: str) -> None:
    """Of two ranks that append to one log, the second must not replace the first one's copy."""
    if not stat.S_ISLNK(mode_of(partial)):
        with suppress(OSError):
            real.link(partial, path)
    if not mode_of(path):
        real.replace(partial, path)
