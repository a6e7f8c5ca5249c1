"""Keeps a check from changing the user's files. docs/set-aside.md has the rules."""

from __future__ import annotations

import atexit
from pathlib import Path


def start(capture: Path) -> None:
    """To be called before the script's first line, while the process has one thread."""
    from attnscope.setting_aside import (
        folders,
        importing,
        landlock,
        natives,
        os_functions,
        programs,
        services,
    )
    from attnscope.setting_aside.changes import Changes
    from attnscope.setting_aside.journal import Journal
    from attnscope.setting_aside.view import View

    inherited = folders.inherited(capture)
    chosen = inherited or folders.prepare(capture)
    is_enforced = landlock.restrict_writes_to(chosen)
    journal = Journal(capture)
    if not inherited:
        journal.append(folder=chosen.aside, enforced=is_enforced)
    changes = Changes(View(journal, chosen))
    os_functions.patch(changes)
    programs.patch(changes, is_enforced)
    importing.install(changes.view, [*natives.patches(changes), *services.patches(journal)])
    if not inherited:
        atexit.register(folders.empty_temporary, chosen)
