"""Saves what a model's forward pass can change, without copying its weights."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.locations import is_user_file
from attnscope.experiments.state.reachable import ReachableState, is_consumed
from attnscope.tensors.access import is_plain, storage_id, without_broadcast
from attnscope.torch_api import registered

_LARGEST_COPIED = 2**18
_LONGEST_FOLLOWED = 10_000
# From a module, a library's cache and its layers are followed, but not all that a trainer holds.
_INSTALLED_FILES_IN_A_ROW = 2
_START = (0, "")
# What an argument holds is followed further: the call may change any of it.
_ARGUMENT = (-6, "")


class SavedValues:
    """One tensor's values, which can be put back without autograd noticing."""

    def __init__(self, tensor: Tensor) -> None:
        self._is_inference = tensor.is_inference()
        self._data = without_broadcast(tensor.data)
        self._values = self._data.clone()
        self._version = None if self._is_inference else torch_api.preserve_version(tensor)

    def restore(self) -> None:
        with torch.inference_mode(self._is_inference):
            self._data.copy_(self._values)
        if self._version is not None:
            self._version.__exit__()


class ModelState(ReachableState):
    """Weights and large tensors are not copied. A rerun saves those that it writes to."""

    def __init__(
        self,
        roots: Iterable[object],
        arguments: Collection[object],
        inputs: Collection[Tensor],
        *,
        follows: bool = True,
    ) -> None:
        self._inputs, self._input_ids = inputs, set(map(id, inputs))
        # By object: how many installed files' classes lead to it, and the last of those files.
        self._routes = {id(each): _ARGUMENT for each in arguments}
        self.storages: set[int] = set()
        super().__init__([*roots, *arguments], follows=follows)

    def as_it_is_now(self) -> ModelState:
        return ModelState(self.objects, (), self._inputs, follows=False)

    def _is_library(self, module_name: str | None) -> bool:
        return super()._is_library(module_name) or _is_installed(module_name)

    def _save(self, value: Any) -> list[object]:
        distance, file = self._routes.get(id(value), _START)
        kind = type(value).__module__
        if isinstance(value, nn.Module) or registered.is_operator(value):
            distance, file = _START
        # The script's own autograd.Function has a metaclass of PyTorch's.
        elif _is_installed(kind) and not isinstance(value, (Tensor, type)):
            distance, file = distance + (kind != file), kind
        if distance > _INSTALLED_FILES_IN_A_ROW or (file and is_consumed(value)):
            return []
        if kind.startswith("numpy") and getattr(value, "size", 0) > _LARGEST_COPIED:
            return []
        referred = super()._save(value)
        if len(referred) > _LONGEST_FOLLOWED:
            return []
        for each in referred if file or distance else ():
            self._routes.setdefault(id(each), (distance, file))
        return referred

    def _save_tensor(self, tensor: Tensor) -> Iterable[object]:
        if not is_plain(tensor):
            return ()
        self.storages.add(storage_id(tensor))
        self._undo.append(partial(_restore_memory, tensor, tensor.data))
        is_small = tensor.numel() <= _LARGEST_COPIED and not isinstance(tensor, nn.Parameter)
        if is_small or id(tensor) in self._input_ids:
            self._undo.append(SavedValues(tensor).restore)
        return ()


@cache
def _is_installed(module_name: str | None) -> bool:
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    return isinstance(file, str) and "-packages" in file and not is_user_file(file)


def _restore_memory(tensor: Tensor, data: Tensor) -> None:
    if tensor.device != data.device or tensor.dtype != data.dtype or not tensor.is_set_to(data):
        tensor.data = data
