"""Modules that only wrap a model, for compiling it or for training it in parallel."""

from __future__ import annotations

from torch import nn

from attnscope.torch_api import internals

_DISTRIBUTED = {"DistributedDataParallel": "module", "DeepSpeedEngine": "module"}
# By a wrapper's class, the name of the child that it calls.
_WRAPPED = {**_DISTRIBUTED, "DataParallel": "module", "_FabricModule": "_forward_module"}


def wrapped_name(module: nn.Module) -> str | None:
    """The name of the child that this module wraps. None if it is no wrapper."""
    if internals.ORIGINAL_MODULE in dict(module.named_children()):
        return internals.ORIGINAL_MODULE
    classes = (each.__name__ for each in type(module).__mro__)
    return next((_WRAPPED[name] for name in classes if name in _WRAPPED), None)


def calls_model_next(module: nn.Module) -> bool:
    # Under DDP, Lightning redirects one call of `forward` to `training_step`.
    is_redirected = "forward" in vars(module) and hasattr(type(module), "training_step")
    return is_redirected or wrapped_name(module) is not None


def is_data_parallel(module: nn.Module) -> bool:
    """A wrapper that exchanges gradients with other ranks."""
    return any(each.__name__ in _DISTRIBUTED for each in type(module).__mro__)


def class_name(module: nn.Module) -> str:
    """FSDP2 gives a module a subclass of its own class, named FSDP and that class's name."""
    kind = type(module)
    is_fsdp = kind.__name__ == f"FSDP{kind.__bases__[-1].__name__}"
    return (kind.__bases__[-1] if is_fsdp else kind).__name__


def readable_path(root: nn.Module, path: str) -> str:
    """A submodule's path as it was before the model was wrapped."""
    parts = path.split(".") if path else []
    while parts and parts[0] == wrapped_name(root):
        root = root.get_submodule(parts.pop(0))
    # Layers may be compiled one by one.
    parts = [part for part in parts if part != internals.ORIGINAL_MODULE]
    needs_class = not parts or parts[0].isdigit()
    return ".".join([class_name(root), *parts] if needs_class else parts)
