"""Saves and restores every object that a kernel can reach, such as its caches and counters."""

from __future__ import annotations

import array
import dis
import gc
import io
import random
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.locations import is_user_file
from attnscope.experiments.state.output import is_standard_stream
from attnscope.tensors.access import is_plain, unobserved, without_broadcast
from attnscope.torch_api import registered

_MAX_OBJECTS = 200_000
_MAX_BYTES = 2**30
_IMMUTABLE = (int, float, complex, str, bytes, type(None), range, torch.dtype, torch.device)
# Their own state, such as compiled kernels, does not change what a script computes.
_LIBRARIES = ("torch", "triton", "numpy", "einops", "attnscope", "logging")
_ABSENT = object()


class CannotRestore(Exception):
    """The kernel reaches an object that cannot be restored, such as an iterator."""


@contextmanager
def saved_reachable_state(roots: Iterable[object]) -> Iterator[None]:
    state = ReachableState(roots)
    try:
        yield
    finally:
        state.restore()


@cache
def _is_library(module_name: str | None) -> bool:
    package = (module_name or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    is_standard = (is_standard and not is_user_file(file)) or package in sys.builtin_module_names
    return package in _LIBRARIES or is_standard


def _is_patched_in(value: object) -> bool:
    """A mock, or a function of the script's, in the place of a library's."""
    if isinstance(value, FunctionType):
        return not _is_library(value.__globals__.get("__name__"))
    return type(value).__module__ == "unittest.mock"


class _Names(NamedTuple):
    globals: set[str]
    imports: set[str]
    all: set[str]


@cache
def _names_in(code: CodeType) -> _Names:
    """The names that this code and its inner functions use."""
    names = _Names(set(), set(), set(code.co_names))
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.imports.add(instruction.argval)
        elif instruction.opname.endswith(("_GLOBAL", "_NAME")):
            names.globals.add(instruction.argval)
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        for own, inner_names in zip(names, _names_in(inner)):
            own.update(inner_names)
    return names


class ReachableState:
    """Walks from the kernel's class and arguments through the globals and closures that it uses."""

    def __init__(self, roots: Iterable[object], *, follows: bool = True) -> None:
        self._undo: list[Callable[[], object]] = []
        self._bytes = 0
        # In a module, only the names that the code uses are followed, and not all of its data.
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []
        self._followed: set[tuple[int, str]] = set()
        self._slots: dict[int, list[MemberDescriptorType]] = {}
        seen: dict[int, object] = {}
        self.objects = seen.values()
        pending = list(roots)
        with unobserved():
            while pending or ((pending := self._newly_named()) and follows):
                value = pending.pop()
                # A weak proxy passes for every type, and raises once its object is gone.
                is_proxy = type(value) in weakref.ProxyTypes
                if is_proxy or isinstance(value, _IMMUTABLE) or id(value) in seen:
                    continue
                seen[id(value)] = value
                referred = self._save(value)
                pending += referred if follows else ()
                if len(seen) > _MAX_OBJECTS or self._bytes > _MAX_BYTES:
                    raise CannotRestore

    def restore(self) -> None:
        with unobserved():
            for undo in self._undo:
                undo()

    def _is_library(self, module_name: str | None) -> bool:
        """Whether the globals of its code are left out."""
        return _is_library(module_name)

    def _newly_named(self) -> list[object]:
        values = list(filter(self._is_new, registered.functions_named(self._names, self._modules)))
        for module in self._modules:
            namespace, names = vars(module), self._names
            if self._is_library(module.__name__):
                names = {name for name in names if _is_patched_in(namespace.get(name))}
            values += self._save_entries(namespace, names)
        return values

    def _is_new(self, value: object) -> bool:
        is_new = (id(value), "") not in self._followed
        self._followed.add((id(value), ""))
        return is_new

    def _save_entries(self, namespace: dict[str, Any], names: set[str]) -> list[object]:
        values = []
        for name in names:
            if (id(namespace), name) not in self._followed:
                self._followed.add((id(namespace), name))
                value = namespace.get(name, _ABSENT)
                self._undo.append(partial(_restore_entry, namespace, name, value))
                values.append(value)
        return values

    def _save(self, value: Any) -> list[object]:
        """Returns what the value refers to."""
        if isinstance(value, ModuleType):
            self._modules.append(value)
            return []
        if isinstance(value, type):
            return [] if self._is_library(value.__module__) else self._save_class(value)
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
        if isinstance(value, weakref.ref):
            return [value()]
        if isinstance(value, ContextVar):
            return self._save_context_variable(value)
        if type(value) is type(_is_library):
            return self._save_cached_function(value)
        if isinstance(value, CellType):
            with suppress(ValueError):  # it is empty
                self._undo.append(partial(setattr, value, "cell_contents", value.cell_contents))
                return [value.cell_contents]
            return []
        return [*self._save_contents(value), *self._save_attributes(value)]

    def _save_function(self, function: FunctionType) -> list[object]:
        # A library's decorator, such as custom_fwd, holds the script's function.
        if self._is_library(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        names = _names_in(function.__code__)
        self._names.update(names.all)
        package = function.__globals__.get("__package__")
        imported = [
            sys.modules.get(module)
            for name in names.imports
            for module in (name, name.partition(".")[0], f"{package}.{name}".rstrip("."))
        ]
        return [
            *self._save_entries(function.__globals__, names.globals),
            *imported,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            *(function.__closure__ or ()),
        ]

    def _save_context_variable(self, variable: ContextVar[Any]) -> list[object]:
        try:
            value = variable.get()
        except LookupError:
            return []
        self._undo.append(partial(variable.set, value))
        return [value]

    def _save_cached_function(self, function: Any) -> list[object]:
        """Its results may be buffers or counters. Only the garbage collector can list them."""
        if function.cache_info().currsize == 0:
            self._undo.append(function.cache_clear)
            return [function.__wrapped__]
        # A bounded cache's dict mirrors a linked list in C, and must not be rewritten.
        return [each for each in gc.get_referents(function) if not _is_table_of_links(each)]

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
            if self._bytes <= _MAX_BYTES:
                self._undo.append(partial(numpy.copyto, value, value.copy()))
        elif numpy and hasattr(type(value), "standard_normal"):
            self._save_numpy_generator(value)
        elif is_consumed(value):
            raise CannotRestore
        return ()

    def _save_numpy_generator(self, generator: Any) -> None:
        if hasattr(generator, "bit_generator"):
            bits = generator.bit_generator
            self._undo.append(partial(setattr, bits, "state", bits.state))
        else:
            self._undo.append(partial(generator.set_state, generator.get_state()))

    def _save_tensor(self, tensor: Tensor) -> Iterable[object]:
        """Always restores the values, since a Triton kernel's writes do not change the version."""
        if not is_plain(tensor) or tensor.is_inference():
            return ()
        data = tensor.data
        self._bytes += without_broadcast(data).nbytes
        if self._bytes <= _MAX_BYTES:
            values, version = without_broadcast(data).clone(), torch_api.preserve_version(tensor)
            self._undo.append(partial(_restore_tensor, tensor, data, values, version))
        if not (tensor.is_leaf and tensor.requires_grad):
            return ()
        self._undo.append(partial(setattr, tensor, "grad", tensor.grad))
        return [tensor.grad]

    def _save_attributes(self, value: Any) -> list[object]:
        kind = type(value)
        is_opaque = kind.__module__.partition(".")[0] in _LIBRARIES or isinstance(value, io.IOBase)
        if is_opaque and not isinstance(value, (nn.Module, Tensor)):
            return [
                getattr(value, "__dict__", {}).get("__wrapped__"),
                *registered.functions_of(value),
            ]
        found = [kind, getattr(value, "__dict__", None)]
        if id(kind) not in self._slots:
            self._slots[id(kind)] = _slots_of(kind)
        for slot in self._slots[id(kind)]:
            with suppress(AttributeError):  # it is unset
                found.append(slot.__get__(value))
                self._undo.append(partial(slot.__set__, value, found[-1]))
        return found


def _slots_of(kind: type) -> list[MemberDescriptorType]:
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base))
    members = (each for base in bases for each in vars(base).values())
    return [each for each in members if isinstance(each, MemberDescriptorType)]


def _is_table_of_links(value: object) -> bool:
    entries = value.values() if isinstance(value, dict) else ()
    return any(type(each).__name__ == "_lru_list_elem" for each in entries)


def is_consumed(value: object) -> bool:
    """Whether using it cannot be undone, as for iterators, files and queues."""
    if isinstance(value, io.IOBase):
        return not value.closed and not is_standard_stream(value)
    return hasattr(type(value), "__next__") or hasattr(type(value), "put_nowait")


def _are_same(one: Iterable[object], other: Iterable[object]) -> bool:
    return list(map(id, one)) == list(map(id, other))


def _restore_entry(namespace: dict[str, Any], name: str, value: object) -> None:
    if value is not _ABSENT:
        namespace[name] = value
    # A module would not be imported a second time.
    elif not isinstance(namespace.get(name), ModuleType):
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
