"""Finds the kinds of parallelism under which a model cannot be called again."""

from __future__ import annotations

from torch import nn

from attnscope.experiments.model.sharded.gathered import module_of_hook
from attnscope.tensors.access import is_plain
from attnscope.tensors.dtensor import is_dtensor
from attnscope.torch_api import internals
from attnscope.tracing.wrappers import is_data_parallel


def reason_not_to_rerun(model: nn.Module) -> str | None:
    is_flattened = any(type(each).__name__ == internals.FSDP1_MODULE for each in model.modules())
    if is_flattened or not all(map(_is_usable, model.parameters())):
        return "weights"
    return "ranks" if any(map(_prepares_reduction, model.modules())) else None


def _is_usable(weight: nn.Parameter) -> bool:
    # ZeRO-3 gives its weights a `ds_id`, and leaves them empty between uses.
    if isinstance(weight, nn.parameter.UninitializedParameter) or hasattr(weight, "ds_id"):
        return False
    if hasattr(weight, "device_mesh"):
        return is_dtensor(weight)
    return type(weight) is not nn.Parameter or is_plain(weight)


def _prepares_reduction(module: nn.Module) -> bool:
    """DDP's forward pass has its reducer expect a backward pass, which cannot be undone."""
    hooks = (hook for name in internals.FORWARD_HOOKS for hook in vars(module)[name].values())
    return is_data_parallel(module) or any(
        origin.startswith(internals.REPLICATE_MODULE) for origin in map(module_of_hook, hooks)
    )
