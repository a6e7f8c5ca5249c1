"""Puts a function in the place of another."""

from __future__ import annotations

import functools
import sys
from types import ClassMethodDescriptorType, FunctionType
from typing import Any

from attnscope.base.patching import Function, wrapper


class Replacement:
    """Replaces a built-in function or a class. Like those, it never becomes a bound method."""

    def __init__(self, original: Any, around: Function) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._around = original, around

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _replacement_of, (self._original,)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self._original)

    def __subclasscheck__(self, subclass: type) -> bool:
        return issubclass(subclass, self._original)

    def __mro_entries__(self, bases: object) -> tuple[Any]:
        return (self._original,)

    def __or__(self, other: Any) -> Any:
        return self._original | other

    def __ror__(self, other: Any) -> Any:
        return other | self._original


_replacements: dict[int, Any] = {}


def _replacement_of(original: Any) -> Any:
    return _replacements.get(id(original), original)


def replace(owner: Any, name: str, around: Function) -> None:
    """Does nothing where this release has no such name."""
    original = getattr(owner, name, None)
    if original is None or id(original) in map(id, _replacements.values()):
        return
    if id(original) not in _replacements:
        is_function = isinstance(original, FunctionType)
        binds = _is_method(owner, name) if isinstance(owner, type) else is_function
        _replacements[id(original)] = (wrapper if binds else Replacement)(original, around)
    setattr(owner, name, _replacements[id(original)])


def rebind(*module_names: str) -> None:
    """For modules that were imported earlier, and hold the originals in globals or classes."""
    modules = [sys.modules[name] for name in module_names if name in sys.modules]
    classes = [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    ]
    for owner in (*modules, *classes):
        for name, value in list(vars(owner).items()):
            plain = value.__func__ if isinstance(value, staticmethod) else value
            if isinstance(replacement := _replacements.get(id(plain)), Replacement):
                setattr(owner, name, replacement)


def _is_method(owner: type, name: str) -> bool:
    declared = next(vars(each)[name] for each in owner.__mro__ if name in vars(each))
    is_static = isinstance(declared, (staticmethod, classmethod, ClassMethodDescriptorType))
    return hasattr(declared, "__get__") and not is_static
