"""Has Linux refuse the writes that Python does not see: native code's, and other programs'."""

from __future__ import annotations

import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from attnscope.setting_aside.folders import SYSTEM_FOLDERS, Folders
from attnscope.setting_aside.place import is_within

_VARIABLE = "ATTNSCOPE_RESTRICTED"

# From linux/landlock.h and linux/prctl.h. The calls have these numbers on all but MIPS and Alpha.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVS, _GET_NO_NEW_PRIVS = 38, 39
_WRITE_FILE, _REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_REG = (1 << n for n in (1, 4, 5, 7, 8))
_MAKE_SYM, _REFER, _TRUNCATE = (1 << n for n in (12, 13, 14))
_ON_FOLDERS = _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _MAKE_SYM | _REFER
_MAX_ENTRIES_SEARCHED = 1000


def restrict_writes_to(folders: Folders) -> bool:
    """Returns whether that is enforced. It lasts for this process and all that it starts."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes

        libc = ctypes.CDLL(None)
    except (ImportError, OSError):
        return False

    def call(function: str, *args: int | bytes | None) -> int:
        wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in args)
        return int(getattr(libc, function)(*wide))

    # A second layer would keep ranks from sharing memory through each other's descriptors.
    is_inherited = os.environ.get(_VARIABLE) == folders.capture
    if is_inherited and call("prctl", _GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1:
        return True
    version = call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # the first one refuses every rename from one folder to another
        return False
    on_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", on_files | _ON_FOLDERS), 8, 0)
    if ruleset < 0:
        return False
    allowed = (*folders.writable, *folders.hubs, *SYSTEM_FOLDERS)
    for path in (*allowed, *_installed_packages(folders), *_streams()):
        with suppress(OSError):
            opened = os.open(path, os.O_PATH | os.O_CLOEXEC)
            rights = on_files | (_ON_FOLDERS if stat.S_ISDIR(os.fstat(opened).st_mode) else 0)
            rule = struct.pack("=Qi", rights, opened)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(opened)
    is_enforced = (
        call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
        and call("syscall", _RESTRICT_SELF, ruleset, 0) == 0
    )
    os.close(ruleset)
    if is_enforced:
        os.environ[_VARIABLE] = folders.capture
    return is_enforced


def _installed_packages(folders: Folders) -> Iterator[str]:
    """Python keeps their bytecode beside them, and would otherwise compile torch in every check."""
    for entry in map(os.path.realpath, sys.path):
        is_installed = os.path.basename(entry) in ("site-packages", "dist-packages")
        if is_installed and not any(is_within(each, entry) for each in folders.protected):
            yield entry


def _streams() -> Iterator[str]:
    """The files that the command's own output goes to, and the named pipes that it may use."""
    yield from ("/proc/self/fd/1", "/proc/self/fd/2")
    names = [*getattr(sys, "argv", ()), *os.environ.values()]
    with suppress(OSError), os.scandir() as entries:
        nearby = zip(range(_MAX_ENTRIES_SEARCHED), entries)
        names += [entry.name for _, entry in nearby if not entry.is_file() and not entry.is_dir()]
    for name in names:
        with suppress(OSError, ValueError):
            if stat.S_ISFIFO(os.stat(name).st_mode):
                yield name
