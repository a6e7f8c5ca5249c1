"""The tensors in a call's arguments or result, however they are wrapped."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from attnscope.tensors.access import is_plain
from attnscope.tensors.dtensor import awaited

_DEEPEST = 3
_LONGEST = 256


def named_tensors(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if is_plain(plain := awaited(value)) and not isinstance(value, nn.Parameter):
            yield name, plain
    elif depth < _DEEPEST:
        for key, item in _items_of(value)[:_LONGEST]:
            yield from named_tensors(item, f"{name}.{key}".lstrip("."), depth + 1)


def _items_of(value: object) -> list[tuple[object, object]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(zip(getattr(value, "_fields", range(_LONGEST)), value))
    if isinstance(value, (nn.Module, type)) or inspect.ismodule(value):
        return []
    return list(getattr(value, "__dict__", {}).items())


def parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
