"""Finds modules that the script has written, and patches libraries as they are imported."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from attnscope.base.imports import after_import
from attnscope.base.patching import Function
from attnscope.setting_aside.real import is_folder
from attnscope.setting_aside.replacing import replace
from attnscope.setting_aside.view import View

# "module:Class.method", and what to call in its place.
Patch = tuple[str, Function]


def install(view: View, patches: list[Patch]) -> None:
    for target, around in patches:
        module, _, name = target.partition(":")
        after_import(module, functools.partial(_patch, name, around), on_reload=True)
    last: Any = PathFinder
    position = sys.meta_path.index(last) if last in sys.meta_path else len(sys.meta_path)
    sys.meta_path.insert(position, _SetAsideFinder(view))


def _patch(dotted: str, around: Function, module: ModuleType) -> None:
    *owners, name = dotted.split(".")
    # Another release may lack the class, or not let it be changed.
    with suppress(AttributeError, TypeError):
        replace(functools.reduce(getattr, owners, module), name, around)


class _SetAsideFinder:
    """The import system reads the disk by functions of its own, and sees only the real files."""

    def __init__(self, view: View) -> None:
        self._view = view

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self._view.has_changes():
            return None
        given = list(sys.path if path is None else path)
        merged = [folder for each in given for folder in self._folders_for(each)]
        spec = None if merged == given else PathFinder.find_spec(name, merged, target)
        if spec is not None and spec.submodule_search_locations is not None:
            folders = map(self._view.as_seen, spec.submodule_search_locations)
            seen = list(dict.fromkeys(folders))
            if spec.origin is None and PathFinder.find_spec(name, given, target):
                return None  # a namespace package, whose own path follows sys.path
            spec.submodule_search_locations = seen
        return spec

    def _folders_for(self, given: str) -> list[str]:
        try:
            entry = self._view.entry(given or os.curdir)
        except OSError:
            return [given]
        if entry is None or (entry.changed is None and entry.original == entry.path):
            return [given]
        both = [each for each in (entry.copy, entry.original) if each and is_folder(each)]
        return [given if each == os.path.abspath(given) and given else each for each in both]
