"""Finds the function or class to test, and describes its parameters and its source."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.kernel_tests.definitions import is_safe_to_import, package_of


def find_subject(module: ModuleType, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), module)


def describe_subject(module: ModuleType, name: str, path: Path) -> Json:
    subject = find_subject(module, name)
    owner_name, _, method = name.rpartition(".")
    owner = find_subject(module, owner_name) if owner_name else None
    function = getattr(subject, "__self__", subject)
    constructed = backward = None
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        forward, backward = function.forward, function.backward
        takes_context = function.setup_context is torch.autograd.Function.setup_context
        skipped, call = int(takes_context), f"{name}.apply" if subject is function else name
    elif isinstance(subject, type):
        forward = subject.forward if hasattr(subject, "forward") else subject.__call__
        constructed, skipped, call = subject, 1, name
    elif isinstance(owner, type) and inspect.isfunction(inspect.getattr_static(owner, method)):
        forward, constructed, skipped, call = subject, owner, 1, owner_name
    else:
        is_module = isinstance(subject, torch.nn.Module)
        forward, skipped, call = subject.forward if is_module else subject, 0, name
    root, package = package_of(path)
    is_module_class = constructed is not None and issubclass(constructed, torch.nn.Module)
    return present(
        {
            "callee": call,
            "method": method if constructed is not None and constructed is owner else None,
            "isPositional": backward is not None,
            "isModule": is_module_class,
            "isTritonKernel": type(subject).__module__.startswith("triton."),
            "parameters": _parameters_of(forward, skipped),
            "constructorParameters": constructed and (_parameters_of(constructed, 0) or []),
            "definition": _definition_of(path, name),
            "forward": _first_line(forward),
            "backward": backward and _first_line(backward),
            "comments": _comments_on(path, name),
            "constants": {n: v for n, v in vars(module).items() if type(v) is int},
            "importRoot": str(root),
            "importName": ".".join(filter(None, [package, path.stem])),
            "isSafeToImport": is_safe_to_import(path),
        }
    )


def _parameters_of(function: Any, skipped: int) -> list[Json] | None:
    """None where the signature is hidden, as a built-in's is."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):
        return None
    if parameters and parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return None
    return [
        present(
            {
                "name": each.name,
                "isPositional": each.kind is each.POSITIONAL_ONLY,
                "default": None if each.default is each.empty else _literal(each.default),
            }
        )
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _literal(value: object) -> str:
    if type(value) is float:
        return repr(value).replace("inf", "math.inf")
    return repr(value) if isinstance(value, (int, str, tuple, torch.dtype)) else "None"


def _first_line(function: Any) -> Json | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or getattr(function, "__module__", "").startswith("torch."):
        return None
    # Decorators come first.
    lines = (describe_line((code.co_filename, code.co_firstlineno + at)) for at in range(40))
    return next((line for line in lines if line and line["text"].startswith("def ")), None)


def _statement_for(path: Path, name: str) -> ast.AST | None:
    found: ast.AST | None = None
    for part in name.split("."):
        within = found or ast.parse(path.read_bytes())
        matches = (
            node
            for node in ast.walk(within)
            if node is not within
            and (
                getattr(node, "name", None) == part
                or (isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == part)
            )
        )
        found = next(matches, found)
    return found


def _definition_of(path: Path, name: str) -> Json | None:
    return describe_line((str(path), getattr(_statement_for(path, name), "lineno", 1)))


def _comments_on(path: Path, name: str) -> list[Json | None]:
    """The lines that mention attnscope in the definition, or in the comments just above it."""
    statement = _statement_for(path, name)
    if not isinstance(statement, ast.stmt):
        return []
    first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])])
    while linecache.getline(str(path), first - 1).lstrip().startswith("#"):
        first -= 1
    numbers = range(first, (statement.end_lineno or first) + 1)
    lines = [describe_line((str(path), number)) for number in numbers]
    return [line for line in lines if line and "attnscope" in line["text"].lower()]
