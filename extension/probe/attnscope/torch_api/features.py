"""Turns a feature of the probe off when PyTorch lacks a private name that it needs."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

# The value of a name that was not found.
MISSING: Any = object()


class Feature:
    """`name` is one of FEATURES in capture/run-schema.ts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_on = True


class Attribute(NamedTuple):
    """One that the probe replaces, or reads anew each time."""

    owner: Any
    name: str


# The features that need each path. `Type#name` is an attribute of instances.
NEEDED_BY: dict[str, tuple[Feature, ...]] = {}
_missing: list[tuple[str, str]] = []
_report: Callable[[str, str], None] | None = None


def report_missing_to(report: Callable[[str, str], None]) -> None:
    """`report` is given each missing path with a feature that it turned off, now and later."""
    global _report
    _report = report
    for path, feature in _missing:
        report(path, feature)


def find(path: str, instance: object = None) -> Any:
    if "#" in path:
        return getattr(instance, path.partition("#")[2], MISSING)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return MISSING


def _require(path: str, instance: object = None) -> Any:
    value = find(path, instance)
    for feature in NEEDED_BY[path] if value is MISSING else ():
        feature.is_on = False
        if (path, feature.name) not in _missing:
            _missing.append((path, feature.name))
            if _report is not None:
                _report(path, feature.name)
    return value


def private(path: str, *features: Feature, otherwise: Any = None, instance: object = None) -> Any:
    NEEDED_BY[path] = features
    value = _require(path, instance)
    return otherwise if value is MISSING else value


def private_later(path: str, *features: Feature) -> Callable[[], Any]:
    """For a module that `import torch` does not load. The result is None if it is missing."""
    NEEDED_BY[path] = features
    return functools.cache(lambda: private(path, *features))


def private_attribute(path: str, *features: Feature) -> Attribute | None:
    if private(path, *features, otherwise=MISSING) is MISSING:
        return None
    owner, _, name = path.rpartition(".")
    return Attribute(pkgutil.resolve_name(owner), name)


def private_field(path: str, *features: Feature) -> Callable[[Any], Any]:
    """Reads an attribute that only instances have. The result is None if it is missing."""
    NEEDED_BY[path] = features
    return lambda instance: None if (value := _require(path, instance)) is MISSING else value
