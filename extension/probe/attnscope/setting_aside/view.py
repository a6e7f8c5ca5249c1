"""The files as the script sees them: what was set aside, and behind that the real ones."""

from __future__ import annotations

import errno
import os
import sys
import threading
from typing import Any

from attnscope.setting_aside.folders import HUB_PREFIXES, SYSTEM_FOLDERS, Folders
from attnscope.setting_aside.journal import Journal
from attnscope.setting_aside.real import is_folder, mode_of, real

_MAX_LINKS = 40
_MAX_FOLDERS_CACHED = 2**14


def os_error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)


class _Changed:
    """A path at or beneath which the script has changed something."""

    __slots__ = ("children", "original")

    def __init__(self, original: str | None) -> None:
        # The real entry that shows here: none after a removal, and another after a rename.
        self.original = original
        self.children: dict[str, _Changed] = {}


class Entry:
    """What lies at one absolute path that has no link among its folders."""

    __slots__ = ("changed", "copy", "is_writable", "original", "parent", "path")

    def __init__(self, path: str, copy: str, parent: Entry | None) -> None:
        self.path, self.copy, self.parent = path, copy, parent or self
        self.original: str | None = path
        self.changed: _Changed | None = None
        self.is_writable = False

    @property
    def actual(self) -> str:
        """Its path on disk. For a folder that has a copy and an original, this is the original."""
        if self.original is None:
            return self.copy
        if self.is_writable or self.parent.changed is None or not mode_of(self.copy):
            return self.original
        return self.original if is_folder(self.copy) and is_folder(self.original) else self.copy


class View:
    def __init__(self, journal: Journal, folders: Folders) -> None:
        self.journal, self.folders = journal, folders
        self._files = os.path.normcase(folders.files)
        self._around_aside = os.path.dirname(folders.aside)
        self._is_writable = {
            **dict.fromkeys(map(os.path.normcase, folders.protected), False),
            **dict.fromkeys(map(os.path.normcase, (*folders.writable, *SYSTEM_FOLDERS)), True),
        }
        self._drives: dict[str, _Changed] = {}
        self._folders: dict[str, tuple[Entry, bool]] = {}
        # The system knows an open or current folder by its real path, which no rename changes.
        self._renamed: dict[str, str] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def has_changes(self) -> bool:
        """Also catches up with the run's other processes."""
        with self._lock:
            for entry in self.journal.new_entries():
                self._apply(entry)
        return bool(self._drives)

    def for_reading(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        """The path to give the system. It is `path` itself unless the file was set aside."""
        if not self.has_changes() and follow:
            return path
        entry, is_diverted = self._locate(path, dir_fd, follow)
        if entry is None:
            return path
        actual = entry.actual
        if not is_diverted and actual == entry.path:
            return path
        if entry.original == actual != entry.path:
            self._renamed[actual] = entry.path
        return os.fsencode(actual) if isinstance(path, bytes) else actual

    def entry(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry | None:
        """None for what is not a path, such as a descriptor."""
        self.has_changes()
        return self._locate(path, dir_fd, follow)[0]

    def is_listed_as_it_is(self, folder: Entry) -> bool:
        return folder.changed is None and folder.path not in (
            self._around_aside,
            self.folders.temporary,
        )

    def names_in(self, folder: Entry) -> list[str]:
        names = real.listdir(folder.actual)
        # A script that walks its project would otherwise find every copy twice.
        if folder.path == self._around_aside:
            names = [name for name in names if name != os.path.basename(self.folders.aside)]
        if folder.path == self.folders.temporary:
            return [name for name in names if mode_of(self._walk(folder, name, False)[0].actual)]
        if folder.changed is None or folder.is_writable:
            return names
        if folder.actual != folder.copy and is_folder(folder.copy):
            names += real.listdir(folder.copy)
        changed = folder.changed.children
        return [
            name
            for name in dict.fromkeys((*names, *changed))
            if name not in changed or mode_of(self._child(folder, name).actual)
        ]

    def as_seen(self, actual: str) -> str:
        """The name that the script knows a folder by."""
        if os.path.normcase(actual).startswith(self._files):
            entry = self.entry(actual)
            return entry.path if entry else actual
        return self._renamed.get(actual, actual)

    def _locate(self, path: Any, dir_fd: int | None, follow: bool) -> tuple[Entry | None, bool]:
        """Also returns whether the system would resolve the path to something else."""
        if not isinstance(path, (str, bytes, os.PathLike)) or not (text := os.fsdecode(path)):
            return None, False
        is_diverted = False
        if not os.path.isabs(text):
            start = real.getcwd() if dir_fd is None else _path_of(dir_fd)
            is_diverted = start in self._renamed
            text = os.path.join(self._renamed.get(start, start), text)
        if sys.platform == "win32":
            text = os.path.abspath(text)
            if text.startswith("\\\\.\\"):  # NUL, the console or a pipe
                return None, False
        parent, _, name = text.rstrip(os.sep).rpartition(os.sep)
        cache = self._folders
        known = cache.get(parent)
        if known is None:
            known = self._walk(None, parent + os.sep, follow=True)
            if len(cache) < _MAX_FOLDERS_CACHED and mode_of(known[0].actual):
                cache[parent] = known
        entry, is_linked = self._walk(known[0], name, follow)
        return entry, is_diverted or known[1] or is_linked

    def _walk(self, start: Entry | None, text: str, follow: bool) -> tuple[Entry, bool]:
        entry, names = self._begin(start, text)
        links, is_diverted = 0, False
        while names:
            name = names.pop()
            if name == "..":
                is_diverted |= entry.actual != entry.path
                entry = entry.parent
            elif os.path.normcase(entry.path) == self._files and name not in ("", "."):
                entry, rest = self._begin(None, _path_of_copy(name))
                names, is_diverted = names + rest, True
            elif name not in ("", "."):
                entry = self._child(entry, name)
                is_hidden = not (names or follow) and self._is_link_to_shared(entry)
                if (names or follow or is_hidden) and (target := _link_at(entry)):
                    if (links := links + 1) > _MAX_LINKS:
                        raise os_error(errno.ELOOP, text)
                    is_diverted |= is_hidden or entry.actual != entry.path
                    entry, rest = self._begin(entry.parent, target)
                    names += rest
        return entry, is_diverted

    def _is_link_to_shared(self, entry: Entry) -> bool:
        """Whether it is the run's link to an entry of the shared temporary folder."""
        if entry.parent.path != self.folders.temporary:
            return False
        return _link_at(entry) == _joined(entry.parent.parent.path, os.path.basename(entry.path))

    def _begin(self, start: Entry | None, text: str) -> tuple[Entry, list[str]]:
        """The entry that a path starts from, and the path's components in reverse."""
        if start is None or (os.sep in text and os.path.isabs(text)):
            drive, text = os.path.splitdrive(text)
            start = Entry(drive + os.sep, os.path.join(self.folders.files, _name_of(drive)), None)
            start.changed = self._drives.get(drive)
        return start, text.split(os.sep)[::-1]

    def _child(self, parent: Entry, name: str) -> Entry:
        child = Entry(_joined(parent.path, name), _joined(parent.copy, name), parent)
        child.is_writable = self._is_writable.get(os.path.normcase(child.path), parent.is_writable)
        if parent.path in self.folders.hubs and name.startswith(HUB_PREFIXES):
            child.is_writable = True
        child.changed = parent.changed.children.get(name) if parent.changed else None
        if child.changed and not child.is_writable:
            child.original = child.changed.original
        elif parent.original != parent.path and not child.is_writable:
            child.original = parent.original and _joined(parent.original, name)
        return child

    def _apply(self, change: dict[str, Any]) -> None:
        if path := change.get("written") or change.get("made"):
            self._changed_at(path)
        elif path := change.get("removed") or change.get("renamed"):
            source = self._changed_at(path)
            if "to" in change:
                target = self._changed_at(change["to"])
                target.original, target.children = source.original, source.children
            source.original, source.children = None, {}
        self._folders = {}

    def _changed_at(self, path: str) -> _Changed:
        drive, rest = os.path.splitdrive(path)
        changed = self._drives.setdefault(drive, _Changed(drive + os.sep))
        for name in filter(None, rest.split(os.sep)):
            if name not in changed.children:
                original = changed.original and _joined(changed.original, name)
                changed.children[name] = _Changed(original)
            changed = changed.children[name]
        return changed


def _joined(folder: str, name: str) -> str:
    return folder + name if folder[-1] == os.sep else folder + os.sep + name


def _name_of(drive: str) -> str:
    return drive.replace(":", "%3A").replace("\\", "%5C")


def _path_of_copy(first_name: str) -> str:
    if sys.platform == "win32":
        return first_name.replace("%3A", ":").replace("%5C", "\\") + os.sep
    return os.sep + first_name


def _link_at(entry: Entry) -> str | None:
    # /dev/stdout and /proc/self/fd/1 name a stream, wherever that leads.
    if entry.path.startswith(("/dev/fd", "/dev/std", "/proc/")):
        return None
    try:
        return real.readlink(entry.actual).removeprefix("\\\\?\\")
    except (OSError, ValueError):
        return None


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return real.readlink(f"/proc/self/fd/{descriptor}")
