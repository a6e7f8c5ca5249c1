"""Saves all that a kernel can reach, so that running it again leaves its caches as they were."""

from __future__ import annotations

import array
import io
import logging
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.locations import is_user_file
from attnscope.tensors import is_plain, unobserved, without_broadcast

_MOST_OBJECTS = 200_000
_MOST_BYTES = 2**30
_IMMUTABLE = (int, float, complex, str, bytes, type(None), range, torch.dtype, torch.device)
# Their own state, such as compiled kernels, does not change what a script computes.
_LIBRARIES = ("torch", "triton", "numpy", "einops", "attnscope")
_ABSENT = object()


class LastingState(Exception):
    """The kernel reaches something that cannot be put back, such as an iterator."""


@cache
def _is_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    is_standard = (is_standard and not is_user_file(file)) or package in sys.builtin_module_names
    return package in _LIBRARIES or is_standard


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


class KernelState:
    """From the kernel's class and arguments, through the globals and closures that it names."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._undo: list[Callable[[], object]] = []
        self._bytes = 0
        self._names: set[str] = set()
        # Of modules. Only the names that the code uses are followed, not a script's whole data.
        self._namespaces: dict[int, tuple[dict[str, Any], set[str]]] = {}
        seen: dict[int, object] = {}
        pending = list(roots)
        with unobserved():
            while pending or (pending := self._newly_named()):
                value = pending.pop()
                if isinstance(value, _IMMUTABLE) or id(value) in seen:
                    continue
                seen[id(value)] = value
                pending += self._save(value)
                if len(seen) > _MOST_OBJECTS or self._bytes > _MOST_BYTES:
                    raise LastingState

    @contextmanager
    def restored(self) -> Iterator[None]:
        """On leaving. Log messages are dropped meanwhile, as they cannot be taken back."""
        disabled = logging.root.manager.disable
        logging.disable()
        try:
            yield
        finally:
            logging.disable(disabled)
            with unobserved():
                for undo in self._undo:
                    undo()

    def _newly_named(self) -> list[object]:
        values = []
        for namespace, followed in self._namespaces.values():
            for name in self._names - followed:
                followed.add(name)
                value = namespace.get(name, _ABSENT)
                self._undo.append(partial(_restore_entry, namespace, name, value))
                values.append(value)
        return values

    def _save(self, value: Any) -> list[object]:
        """Returns what the value refers to."""
        if isinstance(value, ModuleType):
            if not _is_library(value.__name__):
                self._namespaces.setdefault(id(vars(value)), (vars(value), set()))
            return []
        if isinstance(value, type):
            return [] if _is_library(value.__module__) else self._save_class(value)
        if isinstance(value, FunctionType):
            return self._save_function(value)
        if isinstance(value, (staticmethod, classmethod)):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, (MethodType, BuiltinMethodType)):
            return [value.__self__, getattr(value, "__func__", None)]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, CellType):
            with suppress(ValueError):  # it is empty
                self._undo.append(partial(setattr, value, "cell_contents", value.cell_contents))
                return [value.cell_contents]
            return []
        return [*self._save_contents(value), *self._save_attributes(value)]

    def _save_function(self, function: FunctionType) -> list[object]:
        # A library's decorator, such as custom_fwd, holds the script's function.
        if _is_library(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        self._names.update(_names_in(function.__code__))
        self._namespaces.setdefault(id(function.__globals__), (function.__globals__, set()))
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [*defaults, vars(function), *(function.__closure__ or ())]

    def _save_class(self, kind: type) -> list[object]:
        saved = dict(vars(kind))
        self._undo.append(partial(_restore_class, kind, saved))
        return [*kind.__bases__, *saved.values()]

    def _save_contents(self, value: Any) -> Iterable[object]:
        numpy = sys.modules.get("numpy")
        if isinstance(value, Tensor):
            return self._save_tensor(value)
        if isinstance(value, dict):
            items = list(value.items())
            self._undo.append(partial(_restore_dict, value, items))
            return [each for _, each in items]
        if isinstance(value, (list, deque, set)):
            members = list(value)
            self._undo.append(partial(_restore_members, value, members))
            return members
        if isinstance(value, (tuple, frozenset)):
            return value
        if isinstance(value, (bytearray, array.array)):
            self._undo.append(partial(value.__setitem__, slice(None), value[:]))
        elif isinstance(value, torch.Generator):
            self._undo.append(partial(value.set_state, value.get_state()))
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self._undo.append(partial(value.setstate, value.getstate()))
        elif numpy and isinstance(value, numpy.ndarray) and value.flags.writeable:
            self._bytes += value.nbytes
            if self._bytes <= _MOST_BYTES:
                self._undo.append(partial(numpy.copyto, value, value.copy()))
        elif numpy and hasattr(type(value), "standard_normal"):
            self._save_numpy_generator(value)
        elif _is_consumed(value):
            raise LastingState
        return ()

    def _save_numpy_generator(self, generator: Any) -> None:
        if hasattr(generator, "bit_generator"):
            bits = generator.bit_generator
            self._undo.append(partial(setattr, bits, "state", bits.state))
        else:
            self._undo.append(partial(generator.set_state, generator.get_state()))

    def _save_tensor(self, tensor: Tensor) -> Iterable[object]:
        """The values are always put back: a Triton kernel's writes leave no other sign."""
        if not is_plain(tensor) or tensor.is_inference():
            return ()
        data = tensor.data
        self._bytes += without_broadcast(data).nbytes
        if self._bytes <= _MOST_BYTES:
            values, version = without_broadcast(data).clone(), torch_api.preserve_version(tensor)
            self._undo.append(partial(_restore_tensor, tensor, data, values, version))
        if not (tensor.is_leaf and tensor.requires_grad):
            return ()
        self._undo.append(partial(setattr, tensor, "grad", tensor.grad))
        return [tensor.grad]

    def _save_attributes(self, value: Any) -> list[object]:
        kind = type(value)
        holds_the_scripts_state = isinstance(value, (nn.Module, Tensor, SimpleNamespace))
        if _is_library(kind.__module__) and not holds_the_scripts_state:
            own = getattr(value, "__dict__", {})
            is_namespace = kind.__name__ in ("Namespace", "local")
            return [own] if is_namespace else [own.get("__wrapped__")]
        found = [kind, getattr(value, "__dict__", None)]
        for slot in (each for base in kind.__mro__ for each in vars(base).values()):
            if isinstance(slot, MemberDescriptorType) and "__slots__" in vars(slot.__objclass__):
                with suppress(AttributeError):  # it is unset
                    found.append(slot.__get__(value))
                    self._undo.append(partial(slot.__set__, value, found[-1]))
        return found


def _is_consumed(value: object) -> bool:
    """Iterators, files and queues. Printing is hidden by other means."""
    if isinstance(value, io.IOBase):
        return not value.closed and value not in (sys.stdout, sys.stderr)
    return hasattr(type(value), "__next__") or hasattr(type(value), "put_nowait")


def _are_same(one: Iterable[object], other: Iterable[object]) -> bool:
    return list(map(id, one)) == list(map(id, other))


def _restore_entry(namespace: dict[str, Any], name: str, value: object) -> None:
    if value is not _ABSENT:
        namespace[name] = value
    elif not isinstance(namespace.get(name), ModuleType):  # an import is not made twice
        namespace.pop(name, None)


def _restore_class(kind: type, saved: dict[str, Any]) -> None:
    for name in vars(kind).keys() - saved.keys():
        delattr(kind, name)
    for name, value in saved.items():
        if vars(kind).get(name, _ABSENT) is not value:
            setattr(kind, name, value)


def _restore_dict(target: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    keys, values = [key for key, _ in items], [value for _, value in items]
    if _are_same(target, keys) and _are_same(target.values(), values):
        return
    target.clear()
    for key, value in items:
        target[key] = value


def _restore_members(target: list[Any] | deque[Any] | set[Any], members: list[Any]) -> None:
    if not _are_same(target, members):
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(members)


def _restore_tensor(tensor: Tensor, data: Tensor, values: Tensor, version: Any) -> None:
    if not tensor.is_set_to(data):  # resized, or given other memory
        tensor.data = data
    without_broadcast(data).copy_(values)
    version.__exit__()  # the script's own graph may have saved it
