"""Functions that the script has handed to PyTorch, and that PyTorch calls on its behalf."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from types import FunctionType, ModuleType

from attnscope import torch_api

# What was given to `torch.library`, by "namespace::name". Forwards are also by dispatch key.
_forwards: dict[str, dict[object, object]] = {}
backwards: dict[str, object] = {}
# By the name alone, without the namespace.
_by_name: dict[str, set[str]] = {}
sdpa_replacements: list[object] = []


def note_forward(name: str, key: object, function: object) -> None:
    _forwards.setdefault(name, {})[key] = function
    _by_name.setdefault(name.partition("::")[2], set()).add(name)


def first_forward(name: str) -> object:
    return next(iter(_forwards.get(name, {}).values()), None)


def name_of(operator: object) -> str:
    return "::".join(str(operator).replace("::", ".").split(".")[:2])


def is_operator(value: object) -> bool:
    return type(value).__name__ in ("CustomOpDef", "OpOverload", "OpOverloadPacket")


def functions_of(operator: object) -> list[object]:
    """Those behind an operator or a `custom_op`. Any other object of PyTorch's has none."""
    if type(operator).__name__ == "CustomOpDef":
        return _functions_among(vars(operator).values())
    return _functions_for(name_of(operator)) if is_operator(operator) else []


def functions_named(names: Collection[str], modules: Iterable[ModuleType]) -> list[object]:
    """Behind each `torch.ops.namespace.name` that code with these names and modules may call."""
    held = (each.__name__ for each in modules if each.__name__.startswith("torch.ops."))
    namespaces = {*names, *(each.removeprefix("torch.ops.") for each in held)}
    # A `custom_op` may be older than the probe.
    known = {*torch_api.custom_ops(), *(one for each in names for one in _by_name.get(each, ()))}
    parts = (each.partition("::") for each in known)
    named = ("".join(each) for each in parts if each[0] in namespaces and each[2] in names)
    return [function for each in named for function in _functions_for(each)]


def _functions_for(name: str) -> list[object]:
    return [
        *_forwards.get(name, {}).values(),
        backwards.get(name),
        torch_api.custom_ops().get(name),
    ]


def _functions_among(values: Iterable[object]) -> list[object]:
    """PyTorch keeps a kernel for each device in a dict, inside a closure of its own."""
    found: dict[int, object] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif callable(value) and id(value) not in found:
            found[id(value)] = value
            if isinstance(value, FunctionType) and _is_pytorchs(value):
                for cell in value.__closure__ or ():
                    with suppress(ValueError):  # it is empty
                        pending.append(cell.cell_contents)
    return list(found.values())


def _is_pytorchs(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("torch.")
