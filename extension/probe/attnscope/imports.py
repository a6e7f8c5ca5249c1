"""Waits for the script's own imports: it may set CUDA_VISIBLE_DEVICES or threads before them."""

from __future__ import annotations

import importlib.abc
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_report: Callable[[], None] = traceback.print_exc


def after_import(name: str, callback: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        _call(callback, sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, callback))


def report_failures_to(report: Callable[[], None]) -> None:
    """`report` is called while the exception of a callback is being handled."""
    global _report
    _report = report


def _call(callback: Callable[[ModuleType], None], module: ModuleType) -> None:
    """A library that has changed must not fail the script's import."""
    try:
        callback(module)
    except Exception:
        _report()


def stop_waiting() -> None:
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _AfterImport)]


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
        self._is_asking = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all the others too, and so come back to this one.
        if fullname != self._name or self._is_asking:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        self._is_asking = True
        try:
            spec = next(filter(None, (each.find_spec(fullname, path) for each in others)), None)
        finally:
            self._is_asking = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            _call(self._callback, module)

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec
