"""Reads the loss scale off the autograd graph, so that any scaler is understood."""

from __future__ import annotations

from torch import Tensor

from attnscope import torch_api
from attnscope.tensors.access import is_plain
from attnscope.tensors.graph import Node, operation_of

# What may come between scaling a loss and its backward, such as dividing by the micro-batches.
_PASSED_OVER = ("Mul", "Div", "ToCopy", "Sum", "Mean", "View", "Squeeze", "Clone")
_MAX_NODES = 6


def loss_scale_of(loss: object, gradient: object) -> Tensor | None:
    """The last constant factor above 1. One on a GPU is not read here, and may be under 1."""
    if _may_enlarge(gradient) and isinstance(gradient, Tensor):
        return gradient.detach().reshape(())
    node = loss.grad_fn if isinstance(loss, Tensor) and loss.numel() == 1 else None
    for _ in range(_MAX_NODES):
        if node is None or operation_of(node) not in _PASSED_OVER:
            return None
        following = [each for each, _ in node.next_functions if each is not None]
        if len(following) != 1:
            return None
        if operation_of(node) == "Mul" and (factor := _constant_of(node)) is not None:
            return factor.reshape(())
        node = following[0]
    return None


def _constant_of(product: Node) -> Tensor | None:
    """A product saves only the operand that the other's gradient needs."""
    return next((t for _, t in torch_api.saved_tensors(product) if _may_enlarge(t)), None)


def _may_enlarge(factor: object) -> bool:
    if not (isinstance(factor, Tensor) and is_plain(factor) and factor.numel() == 1):
        return False
    return not factor.is_cpu or float(factor.detach()) > 1
