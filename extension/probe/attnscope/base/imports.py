"""Runs a function once the script has imported a module. The probe never imports one first."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

from attnscope.base.patching import patch

Callback = Callable[[ModuleType], object]

_report: Callable[[], None] = traceback.print_exc


def after_import(name: str, callback: Callback, *, on_reload: bool = False) -> None:
    """A `name` of "*.last" is that submodule of any package."""
    if name in sys.modules:
        _call(callback, sys.modules[name])
        return
    for loaded in (
        [each for each in sys.modules if name == _in_any_package(each)] if "*" in name else ()
    ):
        _call(callback, sys.modules[loaded])
    _finder.waiting.setdefault(name, []).append((callback, on_reload))
    sys.meta_path[:] = [_finder, *(each for each in sys.meta_path if each is not _finder)]


def _in_any_package(name: str) -> str:
    return "*" + name[name.rfind(".") :] if "." in name else name


def stop_waiting() -> None:
    _finder.waiting.clear()
    sys.meta_path[:] = [each for each in sys.meta_path if each is not _finder]


def report_failures_to(report: Callable[[], None]) -> None:
    """`report` is called while the exception of a callback is being handled."""
    global _report
    _report = report


def _call(callback: Callback, module: ModuleType) -> None:
    """A library that has changed must not fail the script's import."""
    try:
        callback(module)
    except Exception:
        _report()


class _Finder:
    """One for all modules, since Python asks each finder about every import."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[tuple[Callback, bool]]] = {}
        self._being_found: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all the others too, and so come back to this one.
        is_awaited = self.waiting.get(name) or self.waiting.get(_in_any_package(name))
        if not is_awaited or name in self._being_found:
            return None
        self._being_found.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
        finally:
            self._being_found.discard(name)
        if spec is not None and spec.loader is not None:
            patch(spec.loader, "exec_module", partial(self._execute, name))
        return spec

    def _execute(self, name: str, execute: Callback, module: ModuleType) -> None:
        execute(module)
        # A loader may serve many modules.
        for key in {name, _in_any_package(name)} if module.__name__ == name else ():
            callbacks = self.waiting.get(key, [])
            self.waiting[key] = [(each, True) for each, on_reload in callbacks if on_reload]
            for callback, _ in callbacks:
                _call(callback, module)


_finder = _Finder()
