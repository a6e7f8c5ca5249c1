"""Restores the buffers, weights and gradients of modules after an experiment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from attnscope import torch_api


class Buffers:
    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._saved: dict[nn.Module, dict[str, tuple[Tensor, Tensor, Any]]] = {}
        for module in modules:
            self.remember(module)

    def remember(self, outer: nn.Module, *_: object) -> None:
        for module in (each for each in outer.modules() if each not in self._saved):
            own = module.named_buffers(recurse=False)
            self._saved[module] = {
                name: (each, each.detach().clone(), torch_api.preserve_version(each))
                for name, each in own
            }

    @contextmanager
    def remembering_called(self) -> Iterator[None]:
        """Also saves the buffers of each module that is called. Dynamo must not see this hook."""
        with register_module_forward_pre_hook(self.remember):
            yield

    @contextmanager
    def restored(self) -> Iterator[None]:
        try:
            yield
        finally:
            for module, saved in self._saved.items():
                for name, (buffer, values, version) in saved.items():
                    setattr(module, name, buffer)
                    buffer.data.copy_(values)
                    version.__exit__()  # the script's own graph may have saved it


@contextmanager
def saved_module_state(module: nn.Module) -> Iterator[None]:
    """Restores its buffers and gradients. Meanwhile its gradients are None, so none accumulates."""
    gradients = [(each, each.grad) for each in module.parameters()]
    with Buffers([module]).restored():
        try:
            for parameter, _ in gradients:
                parameter.grad = None
            yield
        finally:
            for parameter, gradient in gradients:
                parameter.grad = gradient


@contextmanager
def saved_values(tensors: list[Tensor]) -> Iterator[None]:
    """Restores through `.data`, so that the script's pending backward sees no in-place write."""
    saved = [each.data.clone() for each in tensors]
    try:
        yield
    finally:
        for tensor, values in zip(tensors, saved):
            tensor.data.copy_(values)
