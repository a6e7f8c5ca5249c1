"""Finds where a decoding step first computes something other than the full pass does."""

from __future__ import annotations

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.experiments.model.rerun.rerun import Arguments, Rerun
from attnscope.experiments.model.rerun.trace import Node, Trace
from attnscope.tensors.access import has_memory, is_view_of_weight
from attnscope.tracing.operation import Operation

_SHARE_OF_FINAL_CHANGE = 1 / 30
_HIDDEN = -1e4


def relative_error(step: Tensor, full: Tensor, like: Tensor | None = None) -> float | None:
    """Along each axis where the two differ in size, the last entries are compared."""
    if step.ndim != full.ndim or step.numel() == 0 or full.numel() == 0:
        return None
    sizes = list(map(min, step.shape, full.shape, (step if like is None else like).shape))
    ends = tuple(slice(-size, None) for size in sizes)
    new, old = (_as_real(each[ends]) for each in (step, full.to(step.device)))
    if new.shape != old.shape:
        return None
    error = (new - old).norm() / old.where(old > _HIDDEN, 0).norm().clamp(min=1e-30)
    return float(error.nan_to_num(1).clamp(max=1e6))


def _as_real(tensor: Tensor) -> Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.float().clamp(min=_HIDDEN)


def find_divergence(step: Rerun, first: Rerun, arguments: Arguments, change: float) -> Json | None:
    """Goes back from the predictions through operands that differ, to one that has none."""
    limit = max(change * _SHARE_OF_FINAL_CHANGE, 4 * first.rounding)
    kept: dict[object, list[Tensor | None]] = {}
    arguments_read: dict[tuple[object, int], str] = {}
    names = {id(tensor): name for name, tensor in step.call.inputs.items()}

    def keep(node: Node, op: Operation, result: Tensor) -> None:
        kept[node.key] = [_copy(each) for each in (result, *op.tensors)]
        for at, operand in enumerate(op.tensors):
            if id(operand) in names:
                arguments_read[node.key, at] = names[id(operand)]

    # For the result, then for each operand.
    differs: dict[object, list[bool]] = {}

    def compare(node: Node, op: Operation, result: Tensor) -> None:
        pairs = zip(kept.pop(node.key, []), (result, *op.tensors))
        errors = [None if new is None else relative_error(new, old) for new, old in pairs]
        if errors:
            differs[node.key] = [each is not None and each > limit for each in errors]

    trace = Trace(step.call, keep)
    shape = step.run(trace).shape
    first.run(Trace(first.call, compare), arguments=arguments)
    ends = [
        each for each in trace.nodes if each.shape == shape and differs.get(each.key, [False])[0]
    ]
    if not ends:
        return None
    # For each node that differs: where that began, and the argument there, if it is one.
    origins: dict[Node, tuple[Node, str | None]] = {}
    for node in trace.nodes:
        found = []
        flags = differs.get(node.key)
        for at, parent in enumerate(node.parents):
            is_different = flags is not None and at + 1 < len(flags) and flags[at + 1]
            if parent in origins and (is_different or flags is None):
                found.append(origins[parent])
            elif is_different:
                found.append((parent or node, arguments_read.get((node.key, at))))
        if found or (flags and flags[0]):
            origins[node] = min(found, key=lambda pair: pair[0].index, default=(node, None))
    origin, argument = origins[ends[-1]]
    return present(
        {
            **origin.describe(),
            "argument": argument,
            "isOnlyInStep": origin.key not in differs or None,
        }
    )


def _copy(tensor: Tensor) -> Tensor | None:
    """Weights are the same in both passes."""
    return (
        None
        if is_view_of_weight(tensor) or tensor.is_nested or not has_memory(tensor)
        else tensor.detach().clone()
    )
