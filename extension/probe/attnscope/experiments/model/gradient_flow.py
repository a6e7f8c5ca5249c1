"""Finds trainable weights of attention that the predictions depend on, and that get no gradient."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope.base.fields import Json, present
from attnscope.base.frames import outward
from attnscope.base.locations import Line, describe_line
from attnscope.experiments.model.decoding.divergence import relative_error
from attnscope.experiments.model.observed.forward_pass import ForwardPass
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.rerun.changes import substitute
from attnscope.experiments.model.rerun.rerun import (
    LIBRARY_ATTENTION,
    SDPA,
    Proceed,
    Rerun,
    call_model,
)
from attnscope.experiments.model.rerun.trace import Node, Trace, pseudo_random
from attnscope.tensors.access import is_plain, unobserved
from attnscope.tracing.operation import PRODUCTS, Operation

# The queries of a fused projection are a third of its rows, and grouped keys can be far fewer.
_LEAST_SHARE = 1 / 32
_MOST_NAMED = 4
_LEAST_CHANGE = 1e-6


class Starved(NamedTuple):
    name: str
    weight: nn.Parameter
    # True for the entries that get no gradient. It broadcasts against the weight.
    entries: Tensor


def without_gradient(model: nn.Module, trained: set[int] | None) -> list[Starved]:
    """After the script's backward pass. `trained` has the ids of its optimizers' weights."""
    tables = {id(each.weight) for each in model.modules() if isinstance(each, nn.Embedding)}
    found = []
    with unobserved():
        for name, weight in model.named_parameters():
            if not weight.requires_grad or (trained is not None and id(weight) not in trained):
                continue
            if weight.grad is None:
                found.append(
                    Starved(name, weight, torch.ones((), dtype=torch.bool, device=weight.device))
                )
            elif weight.ndim > 1 and id(weight) not in tables and is_plain(weight.grad):
                rows, columns = (~weight.grad.any(axis, keepdim=True) for axis in (1, 0))
                entries = max(rows, columns, key=lambda each: float(each.float().mean()))
                if entries.float().mean() >= _LEAST_SHARE:
                    found.append(Starved(name, weight, entries))
    return found


class _Cut(NamedTuple):
    node: Node
    # `detach`, `no-grad`, `checkpoint` or `function`.
    kind: str
    # For a Function: the user's line that applies it, and the library's.
    line: tuple[Line | None, Line | None] | None


class _Flow:
    """For each tensor, the weights that it depends on, as bits: connected, or through a cut."""

    def __init__(self, call: Invocation, starved: list[Starved]) -> None:
        self.trace = Trace(call, self._note)
        self._has_gradients = True
        self._without: set[Node] = set()
        # Tensors that depend on a weight which does get a gradient.
        self.trained: set[Node] = set()
        self._bits = {id(each.weight): 1 << at for at, each in enumerate(starved)}
        self._connected: dict[Node, int] = {}
        self.lost: dict[Node, dict[_Cut, int]] = {}
        self._content: set[Node] = set()
        self.attention_modules: set[str] = set()

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        self._has_gradients = torch.is_grad_enabled()
        return self.trace(op, proceed)

    def _note(self, node: Node, op: Operation, result: Tensor) -> None:
        if not (result.is_floating_point() or result.is_complex()):
            return
        connected, lost = 0, dict[_Cut, int]()
        for parent, operand in zip(node.parents, op.tensors):
            connected |= self._bits.get(id(operand), 0) | self._connected.get(parent, 0)  # type: ignore[arg-type]
            for cut, bits in self.lost.get(parent, {}).items():  # type: ignore[arg-type]
                # Inside an autograd.Function nothing has a gradient, but its outputs get one.
                if (
                    cut.kind in ("checkpoint", "function")
                    and operand.requires_grad
                    and parent in self._without
                ):
                    connected |= bits
                else:
                    lost[cut] = lost.get(cut, 0) | bits
        if not result.requires_grad:
            self._without.add(node)
            if connected:
                lost[self._cut_at(node)], connected = connected, 0
        is_trained = any(
            isinstance(each, nn.Parameter) and each.grad is not None for each in op.tensors
        )
        if is_trained or self.trained.intersection(node.parents):
            self.trained.add(node)
        self._connected[node], self.lost[node] = connected, lost
        self._note_attention(node)

    def _note_attention(self, node: Node) -> None:
        is_content = [each in self._content for each in node.parents]
        if any(is_content) or node.uses_weight and len(node.parents) > 1:
            self._content.add(node)
        if node.name in (SDPA, LIBRARY_ATTENTION) or (
            node.name in PRODUCTS and sum(is_content) > 1
        ):
            self.attention_modules.add(node.place.module)

    def _cut_at(self, node: Node) -> _Cut:
        if self._has_gradients:
            return _Cut(node, "detach", None)
        is_checkpoint = False
        for frame in outward(sys._getframe()):
            if frame.f_code is call_model.__code__:
                break
            module = frame.f_globals.get("__name__", "")
            is_checkpoint |= module == "torch.utils.checkpoint"
            if frame.f_code.co_name == "apply" and module.startswith(("torch.", "attnscope.")):
                kind = "checkpoint" if is_checkpoint else "function"
                return _Cut(node, kind, self.trace.place(frame)[1:])
        return _Cut(node, "no-grad", None)


def unregistered_attention(forward: ForwardPass, trained: set[int] | None) -> Json | None:
    """Modules in a plain list get gradients, but `parameters()` gives them to no optimizer."""
    registered = set(forward.call.model.modules())
    for module, line in forward.attention_modules.items():
        weights = [
            (name, each) for name, each in module.named_parameters() if each.grad is not None
        ]
        if (
            trained
            and weights
            and module not in registered
            and trained.isdisjoint(id(each) for _, each in weights)
        ):
            kind = type(module).__name__
            cut = present(
                {
                    "kind": "unregistered",
                    "operation": "softmax",
                    "module": "",
                    "location": describe_line(line),
                }
            )
            names = [f"{kind}.{name}" for name, _ in weights]
            return {
                "change": 1,
                "limit": 0,
                "cut": cut,
                "weights": names[:_MOST_NAMED],
                "weightCount": len(names),
            }
    return None


def test_gradient_flow(forward: ForwardPass, rerun: Rerun, starved: list[Starved]) -> Json:
    held = {"change": 0, "limit": 0}
    if not starved:
        return held
    flow = _Flow(rerun.call, starved)
    lost: dict[_Cut, int] = {}

    def read_losses(predictions: Tensor) -> Tensor:
        lost.update(flow.lost.get(flow.trace.producers.get(predictions), {}))  # type: ignore[arg-type]
        return predictions.detach()

    control = rerun.run(flow, then=read_losses)
    model = rerun.call.model
    paths = {path for path, module in model.named_modules() if module in forward.attention_modules}
    layers = paths | flow.attention_modules
    for cuts in _by_line(lost):
        bits = 0
        for each in cuts:
            bits |= lost[each]
        own = [each for at, each in enumerate(starved) if bits >> at & 1]
        own = [each for each in own if _layer_of(each.name, layers) is not None]
        # A backbone under no_grad is frozen: whole layers, with nothing trained before them.
        is_after_training = any(
            each.node in flow.trained for each in cuts[:1]
        ) and not _has_tied_weights(model)
        may_be_frozen = cuts[0].kind != "checkpoint" and not is_after_training
        if not own or (may_be_frozen and _are_whole_layers(own, layers, model)):
            continue
        moved = rerun.run(_MoveWeights(own), then=Tensor.detach)
        change = relative_error(moved, control) or 0
        if change > _LEAST_CHANGE:
            return present({"change": change, "limit": _LEAST_CHANGE, **_describe(cuts[0], own)})
    return held


def _by_line(cuts: Iterable[_Cut]) -> list[list[_Cut]]:
    groups: dict[object, list[_Cut]] = {}
    for cut in sorted(cuts, key=lambda each: each.node.index):
        groups.setdefault((cut.kind, cut.line or cut.node.place[1:]), []).append(cut)
    return list(groups.values())


def _layer_of(name: str, layers: set[str]) -> str | None:
    """The innermost module that computes attention, and holds this weight."""
    around = [each for each in layers if name.startswith(f"{each}.") or not each]
    return max(around, key=len, default=None)


def _are_whole_layers(own: list[Starved], layers: set[str], model: nn.Module) -> bool:
    """Adapters are not: the script has chosen them, among frozen weights."""
    touched = {_layer_of(each.name, layers) for each in own}
    weights = (
        each for layer in touched if layer for each in model.get_submodule(layer).parameters()
    )
    return all(each.weight.grad is None for each in own) and all(
        each.requires_grad and each.grad is None for each in weights
    )


def _has_tied_weights(model: nn.Module) -> bool:
    """A frozen backbone's embedding then gets a gradient from the head."""
    return len(list(model.named_parameters(remove_duplicate=False))) > len(list(model.parameters()))


class _MoveWeights:
    def __init__(self, starved: list[Starved]) -> None:
        self._starved = {id(each.weight): each for each in starved}

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        for _, weight, entries in filter(None, map(self._starved.get, map(id, op.tensors))):
            with unobserved():
                noise = pseudo_random(weight.numel(), weight.device).view(weight.shape)
                moved = (weight + entries * noise * weight.abs().mean().clamp(min=0.02)).to(
                    weight.dtype
                )
            op = substitute(op, weight, moved)
        return proceed(op)


def _describe(cut: _Cut, own: list[Starved]) -> Json:
    place = cut.node.describe()
    if cut.line is not None:
        place = present(
            {**place, "location": describe_line(cut.line[0]), "library": describe_line(cut.line[1])}
        )
    return {
        "cut": {**place, "kind": cut.kind},
        "weights": [each.name for each in own[:_MOST_NAMED]],
        "weightCount": len(own),
        "share": float(own[0].entries.float().mean()),
    }
