"""Runs a compiled callable and its eager original on the same arguments, and compares them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.patching import Function
from attnscope.experiments.runner import Experiment, Runner, isolated
from attnscope.experiments.state.modules import Buffers, saved_values
from attnscope.experiments.state.random_state import RandomState
from attnscope.tensors.access import in_float64, is_plain
from attnscope.tensors.graph import is_leaf, reachable

_DIFFERENCES_KEPT = 8
# By whether it is an output or a gradient, and its name.
Results = dict[tuple[str, str], Tensor]


_COMPARISON = Experiment("compiled")


def can_compare() -> bool:
    configs = [torch_api.patch_inductor_config(), torch_api.patch_functorch_config()]
    return all(configs) and torch_api.COMPARISON.is_on


def compare_compiled(
    runner: Runner,
    eager: Function,
    compiled: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Json:
    """The fields of a `compared` event."""
    outcome = runner.run(_COMPARISON, lambda: _Trial(runner, eager, args, kwargs).against(compiled))
    if error := outcome.error:  # the script's own, or its compiler's
        return {"skipped": "raised", "raised": f"{error['type']}: {error['message']}"}
    return outcome.value or {"skipped": outcome.reason}


class _Trial:
    def __init__(
        self, runner: Runner, eager: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._runner, self._eager = runner, eager
        self._arguments = _map_tensors(_as_leaf, (args, kwargs))
        owner = getattr(eager, "__self__", eager)
        self._module = owner if isinstance(owner, nn.Module) else nn.Module()
        self._given = [each for each in torch_api.tree_leaves(self._arguments) if is_plain(each)]
        known = [*self._given, *self._module.parameters()]
        self._random = RandomState(known[0].device if known else torch.device("cpu"))
        self._names = {id(each): f"argument {at}" for at, each in enumerate(self._given)}
        self._names.update((id(each), name) for name, each in self._module.named_parameters())
        self._leaves: list[Tensor] = []
        self._buffers = Buffers(m for m in (self._module, *args) if isinstance(m, nn.Module))

    def against(self, compiled: Function) -> Json:
        with self._buffers.remembering_called():
            expected = self._run(self._eager)
        if not self._leaves:
            return {"skipped": "no-gradient"}
        if not all(each.isfinite().all() for (of, _), each in expected.items() if of == "gradient"):
            return {"skipped": "nonfinite"}
        draws = self._has_drawn
        with self._rounded_differently():
            nudged = self._run(self._eager)
        with (
            torch_api.patch_inductor_config()(fallback_random=True),
            torch_api.patch_functorch_config()(donated_buffer=False),
        ):
            got = self._run(compiled)
        # Perturbing the weights leaves the last bias's gradient unchanged, so noise has a floor.
        rounding = max(map(_rounding_of, expected.values())) / 2
        differences = [
            present(
                {
                    "of": key[0],
                    "name": key[1],
                    "error": _distance(got.get(key, torch.zeros_like(right)), right),
                    "noise": max(rounding, _distance(nudged[key], right, unless_finite=1.0) or 0),
                }
            )
            for key, right in expected.items()
        ]
        differences.sort(key=lambda each: -each.get("error", math.inf) / (each["noise"] + 1e-4))
        outputs = [each for each in differences if each["of"] == "output"]
        # Dropout in a fused kernel uses other random numbers than eager dropout.
        if draws and any(each.get("error", 0) > 10 * each["noise"] + 1e-3 for each in outputs):
            return {"skipped": "random"}
        gradients = [each for each in differences if each["of"] == "gradient"]
        kept = outputs[:1] + gradients[:_DIFFERENCES_KEPT]
        return {"tensors": len(differences), "differences": kept}

    def _run(self, function: Function) -> Results:
        """The outputs, and the gradients of a loss that weighs each output element differently."""
        # Copies, since the function may write to its arguments.
        args, kwargs = _map_tensors(Tensor.clone, self._arguments)
        with isolated(self._random, self._buffers.restored()):
            with self._runner.forward_only() if function is self._eager else nullcontext():
                returned = torch_api.tree_leaves(function(*args, **kwargs))
            self._has_drawn = self._random.has_moved
            outputs = [each for each in returned if is_plain(each) and each.requires_grad]
            if not self._leaves:
                nodes = reachable(each.grad_fn for each in outputs)
                self._leaves = [node.variable for node in nodes if is_leaf(node)]
            if not (outputs and self._leaves):
                return {}
            loss = torch.stack(
                [(each * _fixed_noise(each)).sum().float() for each in outputs]
            ).sum()
            # The graph may include part of the script's, through a closure or an attribute.
            gradients = torch.autograd.grad(
                loss, self._leaves, allow_unused=True, retain_graph=True
            )
        results = {("output", str(at)): each.detach().clone() for at, each in enumerate(outputs)}
        for at, (leaf, gradient) in enumerate(zip(self._leaves, gradients)):
            if is_plain(gradient):
                name = self._names.get(id(leaf), f"weight {at} of shape {list(leaf.shape)}")
                results["gradient", name] = gradient.clone()
        return results

    @contextmanager
    def _rounded_differently(self) -> Iterator[None]:
        """Perturbs weights and inputs by one rounding, as a correct compiler may."""
        tensors = [each for each in (*self._leaves, *self._given) if each.is_floating_point()]
        with saved_values(tensors):
            for tensor in tensors:
                tensor.data.mul_(
                    1 + _rounding_of(tensor) * _fixed_noise(tensor).sign().to(tensor.dtype)
                )
            yield


def _map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return torch_api.tree_map(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def _as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _fixed_noise(like: Tensor) -> Tensor:
    """Values in about [-1, 1] that look random, but use no generator."""
    places = torch.arange(like.numel(), device=like.device)
    return ((places * 7919 + places * places % 1013) % 251 - 125.5).view(like.shape) / 125


def _rounding_of(tensor: Tensor) -> float:
    device = tensor.device.type
    dtypes = [tensor.dtype]
    if torch.is_autocast_enabled(device):
        dtypes.append(torch.get_autocast_dtype(device))
    if device == "cuda" and tensor.dtype == torch.float32:
        dtypes.append(torch.float16)  # TensorFloat-32 has float16's precision
    return max(torch.finfo(dtype).eps for dtype in dtypes)


def _distance(got: Tensor, right: Tensor, unless_finite: float | None = None) -> float | None:
    counted = right.isfinite()
    got, right = in_float64(got.where(counted, 0)), in_float64(right.where(counted, 0))
    distance = float((got - right).norm() / right.norm().clamp(min=1e-30))
    return distance if math.isfinite(distance) else unless_finite
