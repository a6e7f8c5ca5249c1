"""Makes a model of FSDP2 or of tensor parallelism an ordinary one, for a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.tensors.access import is_plain
from attnscope.tensors.dtensor import awaited, is_dtensor, local_part
from attnscope.torch_api import internals

_MOST_BYTES_ON_HOST = 2**31
_SHARE_OF_FREE_MEMORY = 1 / 2
_PARALLEL_MODULES = (*internals.FSDP_MODULES, *internals.TENSOR_PARALLEL_MODULES)


def is_sharded(model: nn.Module) -> bool:
    return any(map(is_dtensor, model.parameters())) or any(map(_is_fsdp, model.modules()))


def reason_not_to_gather(model: nn.Module) -> str | None:
    weights: list[Any] = list(filter(is_dtensor, model.parameters()))
    for weight in weights:
        # Quantised, or offloaded to the CPU.
        part = local_part(weight)
        if not is_plain(part) or part.device.type != weight.device_mesh.device_type:
            return "weights"
    if not weights:
        return None
    device, limit = weights[0].device, float(_MOST_BYTES_ON_HOST)
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        limit = (torch.cuda.mem_get_info(device)[0] + cached) * _SHARE_OF_FREE_MEMORY
    needed = sum(each.numel() * each.element_size() * (1 + each.requires_grad) for each in weights)
    return "too-large" if needed > limit else None


def describe_weights(model: nn.Module) -> list[object]:
    """All that decides which collectives gather them."""

    def describe(tensor: Any) -> object:
        return is_dtensor(tensor) and (tensor.shape, tensor.dtype, tensor.placements)

    return [(name, describe(each), describe(each.grad)) for name, each in model.named_parameters()]


class GatheredModel:
    """Every rank must create it at the same point, since that gathers weights and gradients."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        # By the id of the script's weight.
        self._wholes: dict[int, nn.Parameter] = {}
        self._weights: list[tuple[nn.Module, str, nn.Parameter]] = []
        with torch.no_grad():
            self._gather(model, None)

    def _gather(self, module: nn.Module, dtype: torch.dtype | None) -> None:
        if _is_fsdp(module):
            dtype = getattr(_precision_of(module), "param_dtype", None)
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if is_dtensor(weight):
                self._weights.append((module, name, weight))
                if id(weight) not in self._wholes:
                    whole = nn.Parameter(_whole(weight, dtype), weight.requires_grad)
                    whole.grad = None if weight.grad is None else _whole(weight.grad, whole.dtype)
                    self._wholes[id(weight)] = whole
        for child in module.children():
            self._gather(child, dtype)

    def ids_for(self, ids: set[int]) -> set[int]:
        """Given the ids of some of the script's weights, those of the weights in their places."""
        return {id(self._wholes[each]) if each in self._wholes else each for each in ids}

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Meanwhile the model has its whole weights, and none of the hooks that communicate."""
        hooks = [
            (vars(module), name, vars(module)[name], _local_hooks(module, name))
            for module in self._model.modules()
            for name in internals.FORWARD_HOOKS
        ]
        held = [(module, name, getattr(module, name)) for module, name, _ in self._weights]
        try:
            for attributes, name, _, local in hooks:
                attributes[name] = local
            for module, name, weight in self._weights:
                _put(module, name, self._wholes[id(weight)])
            yield
        finally:
            for attributes, name, original, _ in hooks:
                attributes[name] = original
            for module, name, weight in held:
                _put(module, name, weight)


def _put(module: nn.Module, name: str, weight: Tensor) -> None:
    """Not `setattr`, which would run the script's registration hooks."""
    vars(module)[internals.PARAMETERS][name] = weight


def _whole(tensor: Any, dtype: torch.dtype | None) -> Tensor:
    whole = awaited(tensor.full_tensor() if is_dtensor(tensor) else tensor)
    # A copy, since a replicated tensor's is the script's own memory.
    return whole.to(dtype=dtype if whole.is_floating_point() else None, copy=True)


def _is_fsdp(module: nn.Module) -> bool:
    return any(each.__name__ == internals.FSDP_MODULE for each in type(module).__mro__)


def _precision_of(module: nn.Module) -> Any:
    state = getattr(module, internals.GET_FSDP_STATE, lambda: None)()
    return getattr(state, internals.FSDP_PRECISION, None)


def module_of_hook(hook: object) -> str:
    return getattr(hook, "__module__", None) or ""


def _local_hooks(module: nn.Module, name: str) -> dict[int, Any]:
    """Of FSDP's hooks only the casts of its mixed precision remain."""
    hooks = vars(module)[name]
    local = type(hooks)()
    for key, hook in hooks.items():
        origin = module_of_hook(hook)
        if origin.startswith(internals.FSDP_MODULES):
            is_before = name == internals.FORWARD_HOOKS[0]
            local[key] = partial(_cast_inputs if is_before else _cast_output, _precision_of(module))
        elif not origin.startswith(_PARALLEL_MODULES):
            local[key] = hook
    return local  # type: ignore[no-any-return]


def _cast_inputs(policy: Any, _: nn.Module, args: object, kwargs: object) -> Any:
    casts = getattr(policy, "cast_forward_inputs", False)
    return _cast((args, kwargs), policy.param_dtype if casts else None)


def _cast_output(policy: Any, _: nn.Module, args: object, output: object) -> Any:
    return _cast(output, getattr(policy, "output_dtype", None))


def _cast(values: object, dtype: torch.dtype | None) -> Any:
    def cast(value: object) -> object:
        return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value

    return values if dtype is None else torch_api.tree_map(cast, values)
