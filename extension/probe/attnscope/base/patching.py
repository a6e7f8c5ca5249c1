"""Puts a function around another."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def wrapper(original: Function, around: Function) -> Function:
    """`around` takes the original, and then its arguments."""

    @functools.wraps(original)
    def call_around(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return call_around


def patch(owner: object, name: str, around: Function) -> None:
    setattr(owner, name, wrapper(getattr(owner, name), around))
