"""Keeps a check from changing the user's files. docs/reference/set-aside.md has the rules."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnscope.setting_aside.folders import Folders

NOT_RUN = "the script was not run, since its writes cannot be set aside ({}). See --write."


def protect(capture: Path) -> tuple[Folders, bool]:
    """Sets up what child processes inherit. Also returns whether the system enforces it."""
    from attnscope.setting_aside import commands, folders, landlock
    from attnscope.setting_aside.journal import Journal

    inherited = folders.inherited(capture)
    chosen = inherited or folders.prepare(capture)
    if not inherited:
        folders.remove_temporary_afterwards(chosen)
    commands.put_on_path(chosen)
    is_enforced = landlock.restrict_writes_to(chosen)
    # Another node may not support Landlock.
    if not inherited or not is_enforced:
        Journal(capture).append(folder=chosen.aside, enforced=is_enforced)
    return chosen, is_enforced


def start(capture: Path) -> None:
    """To be called before the script's first line, while the process has one thread."""
    from attnscope.setting_aside import importing, natives, os_functions, programs, services
    from attnscope.setting_aside.changes import Changes
    from attnscope.setting_aside.journal import Journal
    from attnscope.setting_aside.view import View

    chosen, is_enforced = protect(capture)
    journal = Journal(capture)
    changes = Changes(View(journal, chosen))
    os_functions.patch(changes)
    programs.patch(changes, is_enforced)
    importing.install(changes.view, [*natives.patches(changes), *services.patches(journal)])
