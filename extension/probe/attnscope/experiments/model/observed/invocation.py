"""One call of the script's model, held so that it can be made again."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.locations import user_line
from attnscope.experiments.model.observed.named_tensors import named_tensors, parameter_names
from attnscope.experiments.state.model import ModelState
from attnscope.experiments.state.random_state import RandomState
from attnscope.tensors.access import autocast_dtype_for
from attnscope.torch_api import registered


class Invocation:
    """Made before the call. Raises CannotRestore if a second call would leave a trace."""

    def __init__(
        self, model: nn.Module, method: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.model, self.args, self.kwargs = model, args, dict(kwargs)
        self.line = user_line(sys._getframe())
        self.function = model if method is None else getattr(model, method)
        self.parameter_names = parameter_names(getattr(model, method or "forward"))
        names = itertools.chain(self.parameter_names, map("args.{}".format, itertools.count()))
        self.inputs: dict[str, Tensor] = dict(named_tensors({**dict(zip(names, args)), **kwargs}))
        weight = next(model.parameters())
        self.device, self._autocast = weight.device, autocast_dtype_for(weight)
        self.has_gradients = torch.is_grad_enabled()
        self.is_inference = torch.is_inference_mode_enabled()
        self.is_training = model.training and self.has_gradients
        self.random = RandomState(self.device)
        # Entered once the model is as it was, to give a sharded one its whole weights.
        self.unsharded: Callable[[], AbstractContextManager[None]] = nullcontext
        hooks = [hook for each in torch_api.global_module_hooks for hook in each.values()]
        roots = [model, *hooks, *registered.sdpa_replacements]
        self.state = ModelState(roots, [args, self.kwargs], list(self.inputs.values()))

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Inside the block, the model, its arguments and the random state are as they were."""
        now = self.state.as_it_is_now()
        # Casts that are cached without gradients would reach the script's own forward pass.
        casts = torch.autocast(
            self.device.type, self._autocast, self._autocast is not None, cache_enabled=False
        )
        try:
            self.state.restore()
            _silence_loggers(self.model)
            with self.random.rewound(), casts, self.unsharded():
                yield
        finally:
            now.restore()

    def release(self) -> None:
        """Frees what the call was given, such as an old cache. It cannot be made again."""
        self.args, self.kwargs, self.inputs = (), {}, {}
        self.state = ModelState([], [], [])

    def with_argument(self, name: str, value: object) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        if name not in self.parameter_names[: len(self.args)]:
            return self.args, {**self.kwargs, name: value}
        at = self.parameter_names.index(name)
        return (*self.args[:at], value, *self.args[at + 1 :]), self.kwargs

    def setting(self, *names: str) -> int | None:
        """The first of these that the model, or its configuration, has as an integer."""
        for module in itertools.islice(self.model.modules(), 8):
            for owner in (module, *map(vars(module).get, ("config", "cfg", "args", "params"))):
                fields = getattr(owner, "__dict__", {})
                for value in map(fields.get, names):
                    if type(value) is int:
                        return value
        return None


def _silence_loggers(model: nn.Module) -> None:
    """Lightning's `self.log` adds to its trainer's metrics, which are not saved."""
    for module in model.modules():
        if hasattr(type(module), "log_dict"):
            vars(module).update(dict.fromkeys(("log", "log_dict"), lambda *_, **__: None))
