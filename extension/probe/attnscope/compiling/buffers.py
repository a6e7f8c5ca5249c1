"""Puts modules' buffers back after a run that the script must not notice."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from attnscope import torch_api


class Buffers:
    def __init__(self) -> None:
        self._saved: dict[nn.Module, dict[str, tuple[Tensor, Tensor, Any]]] = {}

    def remember(self, outer: nn.Module, *_: object) -> None:
        for module in (each for each in outer.modules() if each not in self._saved):
            own = module.named_buffers(recurse=False)
            self._saved[module] = {
                name: (each, each.detach().clone(), torch_api.preserve_version(each))
                for name, each in own
            }

    @contextmanager
    def remembering_called(self) -> Iterator[None]:
        """A function does not say which modules it uses. Dynamo must not see this hook."""
        with register_module_forward_pre_hook(self.remember):
            yield

    def restore(self) -> None:
        for module, saved in self._saved.items():
            for name, (buffer, values, version) in saved.items():
                setattr(module, name, buffer)
                buffer.data.copy_(values)
                version.__exit__()  # the script's own graph may have saved it
