"""This process's place in a distributed job, and its collectives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from attnscope.base.patching import Function
from attnscope.torch_api import RANKS, DispatchKeySet, ExcludeDispatchKeys, internals
from attnscope.torch_api.features import private, private_attribute

if dist.is_available():
    _C10D = "torch.distributed.distributed_c10d"
    default_store = private(f"{_C10D}._get_default_store", RANKS)
    _world = private(f"{_C10D}._world", RANKS)
    _coalescing = private_attribute(f"{_C10D}._coalescing_manager", RANKS)
    _count = private("torch.distributed.ProcessGroup._get_sequence_number_for_group", RANKS)
    _operator_names = private("torch._C._dispatch_get_all_op_names", RANKS)
    _unregister = private("torch.library.Library._destroy", RANKS)
    _BACKEND_SELECT = private("torch._C.DispatchKey.BackendSelect", RANKS)


class CollectiveStarted(BaseException):
    """Not an Exception, which the script's code might catch."""


def own_rank() -> int | None:
    """None if it trains alone."""
    is_joined = dist.is_available() and dist.is_initialized()
    return dist.get_rank() if is_joined and dist.get_world_size() > 1 else None


def collectives_made() -> int:
    """So far, on the backends that count them, as gloo and NCCL do."""
    total = 0
    for group in list(_world.pg_map) if own_rank() is not None and RANKS.is_on else ():
        try:
            total += _count(group)
        except RuntimeError:
            continue
    return total


@contextmanager
def without_collectives(applies: Callable[[], bool]) -> Iterator[None]:
    """Where `applies`, any communication raises CollectiveStarted before it sends anything.

    It is stopped in the dispatcher, so that calls from C++ are stopped too.
    """

    def unless_it_applies(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if applies():
            raise CollectiveStarted
        return original(*args, **kwargs)

    names = [each.split("::") for each in _operator_names()]
    with ExitStack() as stack:
        for namespace in internals.COLLECTIVE_NAMESPACES:
            library = torch.library.Library(namespace, "IMPL")
            stack.callback(_unregister, library)
            for name in (name for own, name in names if own == namespace):
                kernel = partial(unless_it_applies, partial(_redispatch, namespace, name))
                library.impl(name, kernel, "BackendSelect")
        # An exception inside it would leave the group holding back all later collectives.
        if _coalescing:
            original = getattr(*_coalescing)
            setattr(*_coalescing, partial(unless_it_applies, original))
            stack.callback(setattr, *_coalescing, original)
        yield


def _redispatch(namespace: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    operator = getattr(getattr(torch.ops, namespace), name.partition(".")[0])
    with ExcludeDispatchKeys(DispatchKeySet(_BACKEND_SELECT)):
        return operator(*args, **kwargs)
