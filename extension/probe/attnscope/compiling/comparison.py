"""Runs a compiled callable and its eager original on the same arguments, and measures the gap."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from attnscope import node_lines, torch_api
from attnscope.attention import AttentionCalls
from attnscope.compiling.buffers import Buffers
from attnscope.following.mode import OperationMode
from attnscope.graph import is_leaf, reachable
from attnscope.locations import Line, describe_exception, describe_line
from attnscope.log import Json, present
from attnscope.random_state import RandomState
from attnscope.ranks import own_rank
from attnscope.recorder import Recorder
from attnscope.tensors import is_plain
from attnscope.trials import differentiate
from attnscope.wrapping import Function

CALLS_COMPARED = 2
_DIFFERENCES_KEPT = 8
# By whether it is an output or a gradient, and its name.
Results = dict[tuple[str, str], Tensor]


class Trains(BaseException):
    """What is being compared has begun a backward pass, and would go on to change the weights."""


def can_compare() -> bool:
    configs = [torch_api.patch_inductor_config(), torch_api.patch_functorch_config()]
    return all(configs) and torch_api.COMPARISON.is_on


class Comparisons:
    def __init__(self, recorder: Recorder, calls: AttentionCalls, mode: OperationMode) -> None:
        self._recorder, self._calls, self._mode = recorder, calls, mode
        self.is_running = self.is_in_forward = False

    def around(self, eager: Function, compiled: Function, line: Line | None) -> Function:
        """The script gets the eager result. The extra runs leave no gradient and no random draw."""
        name = getattr(eager, "__name__", type(eager).__name__)
        count = 0

        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal count
            if self.is_running or count >= CALLS_COMPARED or not torch.is_grad_enabled():
                return eager(*args, **kwargs)
            count += 1
            found: Json = {"skipped": "ranks"}
            # First, so that no buffer changes between the script's forward and its backward.
            if own_rank() is None:
                found = self._compare(lambda: _Trial(eager, args, kwargs, self).against(compiled))
            where, step = describe_line(line), self._recorder.steps.current
            self._recorder.log.write("compared", name=name, location=where, step=step, **found)
            return eager(*args, **kwargs)

        return run

    def _compare(self, compare: Callable[[], Json]) -> Json:
        self.is_running = True
        node_lines.disable()
        try:
            with self._calls.entered(), self._mode.lifted(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return compare()
        except Trains:
            return {"skipped": "trains"}
        except Exception as error:  # the script's own, or its compiler's
            described = describe_exception(error)
            return {"skipped": "raised", "raised": f"{described['type']}: {described['message']}"}
        finally:
            self.is_running = self.is_in_forward = False
            node_lines.keep_enabled()


class _Trial:
    def __init__(
        self,
        eager: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        comparisons: Comparisons,
    ) -> None:
        self._eager, self._comparisons = eager, comparisons
        self._arguments = _map_tensors(_as_leaf, (args, kwargs))
        owner = getattr(eager, "__self__", eager)
        self._module = owner if isinstance(owner, nn.Module) else nn.Module()
        self._given = [each for each in torch_api.tree_leaves(self._arguments) if is_plain(each)]
        known = [*self._given, *self._module.parameters()]
        self._random = RandomState(known[0].device if known else torch.device("cpu"))
        self._names = {id(each): f"argument {at}" for at, each in enumerate(self._given)}
        self._names.update((id(each), name) for name, each in self._module.named_parameters())
        self._leaves: list[Tensor] = []
        self._buffers = Buffers()
        for each in (self._module, *args):
            if isinstance(each, nn.Module):
                self._buffers.remember(each)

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
        # The last bias's gradient depends on no weight, and still has its own rounding.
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
        # Dropout inside a fused kernel draws otherwise than eager's, whatever the generator holds.
        if draws and any(each.get("error", 0) > 10 * each["noise"] + 1e-3 for each in outputs):
            return {"skipped": "random"}
        gradients = [each for each in differences if each["of"] == "gradient"]
        kept = outputs[:1] + gradients[:_DIFFERENCES_KEPT]
        return {"tensors": len(differences), "differences": kept}

    def _run(self, function: Function) -> Results:
        """Of a loss that weighs every element of every output differently."""
        # Copies, since the function may write to its arguments.
        args, kwargs = _map_tensors(Tensor.clone, self._arguments)
        with self._random.rewound(), ExitStack() as after:
            after.callback(self._buffers.restore)
            self._comparisons.is_in_forward = function is self._eager
            returned = torch_api.tree_leaves(function(*args, **kwargs))
            self._comparisons.is_in_forward = False
            self._has_drawn = self._random.has_moved
            outputs = [each for each in returned if is_plain(each) and each.requires_grad]
            if not self._leaves:
                nodes = reachable(each.grad_fn for each in outputs)
                self._leaves = [node.variable for node in nodes if is_leaf(node)]
            if not (outputs and self._leaves):
                return {}
            loss = torch.stack([(each * _ramp(each)).sum().float() for each in outputs]).sum()
            # The graph may run on into the script's own, through a closure or an attribute.
            gradients = differentiate(loss, self._leaves, allow_unused=True, retain_graph=True)
        results = {("output", str(at)): each.detach().clone() for at, each in enumerate(outputs)}
        for at, (leaf, gradient) in enumerate(zip(self._leaves, gradients)):
            if is_plain(gradient):
                name = self._names.get(id(leaf), f"weight {at} of shape {list(leaf.shape)}")
                results["gradient", name] = gradient.clone()
        return results

    @contextmanager
    def _rounded_differently(self) -> Iterator[None]:
        """A correct compiler rounds otherwise too, so this shows how much that may matter."""
        tensors = [each for each in (*self._leaves, *self._given) if each.is_floating_point()]
        with _restoring(tensors):
            for tensor in tensors:
                tensor.data.mul_(1 + _rounding_of(tensor) * _ramp(tensor).sign().to(tensor.dtype))
            yield


def _map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return torch_api.tree_map(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def _as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _ramp(like: Tensor) -> Tensor:
    """Looks random, and draws nothing."""
    places = torch.arange(like.numel(), device=like.device)
    return ((places * 7919 + places * places % 1013) % 251 - 125.5).view(like.shape) / 125


def _rounding_of(tensor: Tensor) -> float:
    device = tensor.device.type
    dtypes = [tensor.dtype]
    if torch.is_autocast_enabled(device):
        dtypes.append(torch.get_autocast_dtype(device))
    if device == "cuda" and tensor.dtype == torch.float32:
        dtypes.append(torch.float16)  # TensorFloat-32 has its digits
    return max(torch.finfo(dtype).eps for dtype in dtypes)


@contextmanager
def _restoring(tensors: list[Tensor]) -> Iterator[None]:
    """Through `.data`, so that the script's pending backward sees no write."""
    saved = [each.data.clone() for each in tensors]
    try:
        yield
    finally:
        for tensor, values in zip(tensors, saved):
            tensor.data.copy_(values)


def _distance(got: Tensor, right: Tensor, unless_finite: float | None = None) -> float | None:
    counted = right.isfinite()
    got, right = got.where(counted, 0).double(), right.where(counted, 0).double()
    distance = float((got - right).norm() / right.norm().clamp(min=1e-30))
    return distance if math.isfinite(distance) else unless_finite
