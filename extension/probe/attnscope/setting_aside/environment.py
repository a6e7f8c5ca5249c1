"""Keeps the probe in a child's environment, and a compiler's cache where it can be written."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attnscope.setting_aside.replacing import replace
from attnscope.setting_aside.view import View

_COMPILER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_PACKAGE = Path(__file__).absolute().parents[1]
# Each holds a sitecustomize that starts the probe.
_STARTERS = (str(_PACKAGE / "boot"), str(_PACKAGE.parent))


class ChildEnvironment:
    def __init__(self, view: View) -> None:
        self._commands = view.folders.commands
        self._needed = {
            name: value
            for name, value in os.environ.items()
            if name.startswith("ATTNSCOPE_") or name in ("TMPDIR", "TORCHINDUCTOR_CACHE_DIR")
        }
        self._needed.setdefault("ATTNSCOPE_CAPTURE", view.folders.capture)

    def completed(self, given: Mapping[Any, Any] | None) -> dict[str, str] | None:
        """A child that is given none inherits the process's own, which is completed in place."""
        if given is None:
            for name, value in self._lacking_in(os.environ).items():
                os.putenv(name, value)
            return None
        texts = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        return {**texts, **self._lacking_in(texts)}

    def _lacking_in(self, given: Mapping[str, str]) -> dict[str, str]:
        capture = self._needed["ATTNSCOPE_CAPTURE"]
        if given.get("ATTNSCOPE_CAPTURE", capture) != capture:  # it belongs to another run
            return {}
        lacking = {name: value for name, value in self._needed.items() if name not in given}
        modules, programs = given.get("PYTHONPATH", ""), given.get("PATH", os.defpath)
        if not set(_STARTERS) & set(modules.split(os.pathsep)):
            lacking["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTERS[0], modules]))
        if sys.platform != "win32" and self._commands not in programs.split(os.pathsep):
            lacking["PATH"] = os.pathsep.join([self._commands, programs])
        return lacking


def move_compiler_caches(view: View) -> None:
    """Redirects a compiler cache that is set to a protected folder to a temporary one."""

    def set_variable(original: Any, environment: Any, name: Any, value: Any) -> None:
        entry = view.entry(value) if name in _COMPILER_CACHES else None
        if entry is not None and not entry.is_writable:
            value = os.path.join(view.folders.temporary, name)
        original(environment, name, value)

    replace(type(os.environ), "__setitem__", set_variable)
    os.environ.update({name: os.environ[name] for name in _COMPILER_CACHES if name in os.environ})
