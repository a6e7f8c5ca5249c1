"""Finds modules that the script has written, and patches libraries as they are imported."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from attnscope.setting_aside.real import is_folder
from attnscope.setting_aside.replacing import Around, replace
from attnscope.setting_aside.view import View

# "module:Class.method", and what to call in its place.
Patch = tuple[str, Around]


def install(view: View, patches: list[Patch]) -> None:
    waiting: dict[str, list[Patch]] = {}
    for target, around in patches:
        module, _, name = target.partition(":")
        waiting.setdefault(module, []).append((name, around))
    for module in waiting.keys() & sys.modules.keys():
        _patch(waiting.pop(module), sys.modules[module])
    # One finder for them all, since each one is asked about every import.
    sys.meta_path.insert(0, _Patcher(waiting))
    last: Any = PathFinder
    position = sys.meta_path.index(last) if last in sys.meta_path else len(sys.meta_path)
    sys.meta_path.insert(position, _SetAsideFinder(view))


def _patch(patches: list[Patch], module: ModuleType) -> None:
    for dotted, around in patches:
        *owners, name = dotted.split(".")
        # Another release may lack the class, or not let it be changed.
        with suppress(AttributeError, TypeError):
            replace(functools.reduce(getattr, owners, module), name, around)


class _Patcher:
    def __init__(self, waiting: dict[str, list[Patch]]) -> None:
        self._waiting = waiting

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Taken out for the time being, since another finder may ask this one in turn.
        patches = self._waiting.pop(name, None)
        if patches is None:
            return None
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
        finally:
            self._waiting[name] = patches
        if spec is not None and spec.loader is not None:
            _after_execution(spec.loader, name, functools.partial(_patch, patches))
        return spec


def _after_execution(loader: Any, name: str, callback: Callable[[ModuleType], None]) -> None:
    execute = loader.exec_module

    def execute_then_call(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == name:  # a loader may serve many modules
            callback(module)

    loader.exec_module = execute_then_call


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
