"""Chooses the folder that holds one run's copies."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from attnscope.setting_aside.journal import Journal

_SUFFIX = ".set-aside"
_TICKET = ".prunable"  # the engine's mark on a capture that it prunes along with its copies


class Place(NamedTuple):
    aside: str
    temporary: str


def is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def user_cache() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def project_folders() -> set[str]:
    """The working folder, and those of the scripts on the command line."""
    words = getattr(sys, "argv", ())
    scripts = [word for word in words if word.endswith((".py", ".sh")) and os.path.isfile(word)]
    folders = {os.path.dirname(os.path.realpath(script)) for script in scripts}
    probe = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    return {os.path.realpath(os.getcwd()), *folders} - {probe}


def place_for(capture: str) -> Place:
    """Each run gets new folders. Its ranks start separately, so all use the first one's choice."""
    journal, run = Journal(Path(capture)), os.urandom(4).hex()
    journal.append(run=run, proposed=_proposal(capture, run))
    first = next(entry for entry in journal.new_entries() if "proposed" in entry)
    # Short, since sockets are made in it.
    temporary = os.path.join(_shared_temporary(), f"attnscope-{first['run']}")
    for aside in (first["proposed"], temporary + _SUFFIX):
        with suppress(OSError):
            return Place(os.path.realpath(make_private(aside)), temporary)
    raise PermissionError(f"neither {first['proposed']} nor {aside} can be made")


def make_private(folder: str) -> str:
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.path.islink(folder) or (sys.platform != "win32" and not os.access(folder, os.W_OK)):
        raise PermissionError(f"{folder} is not this user's folder")
    return folder


def _proposal(capture: str, run: str) -> str:
    # Inside the project, a later run's search for checkpoints would find the copies.
    is_in_project = any(is_within(capture, project) for project in project_folders())
    if is_in_project and not os.path.exists(os.path.join(capture, _TICKET)):
        name = f"{os.path.basename(capture)}-{run}{_SUFFIX}"
        return os.path.abspath(os.path.join(user_cache(), "attnscope", "set-aside", name))
    is_taken = os.path.lexists(capture + _SUFFIX)
    return f"{capture}-{run}{_SUFFIX}" if is_taken else capture + _SUFFIX


def _shared_temporary() -> str:
    import tempfile

    chosen, tempfile.tempdir = tempfile.gettempdir(), None
    return os.path.realpath(chosen)
