"""Looks for NaN and Inf in what the forward pass saved for its backward."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.tensors.access import has_values
from attnscope.tensors.graph import Node, is_fused_attention, is_leaf, operation_of, reachable
from attnscope.tracing.origins import describe_origin

# An infinity is often deliberate: it hides an element from a minimum or a softmax. It counts
# only where it is about to be mixed with other values, or where arithmetic has just made it.
_MIXES_ITS_OPERANDS = re.compile(r"Addmm|Mm|Bmm|Baddbmm|Linear|Convolution|\w+Norm|MseLoss")
_OVERFLOWS = re.compile(r"Exp|Pow|Reciprocal|Rsqrt")


def nonfinite_in_saved_tensors(
    tensors: Iterable[Tensor], parameter_name: Callable[[Tensor], str | None]
) -> Iterator[tuple[Node, Json]]:
    """The operations behind these tensors that met a NaN or a harmful Inf, the earliest first."""
    if not torch_api.GRADIENTS.is_on:
        return
    nodes = (node for node in reachable(t.grad_fn for t in tensors) if not is_leaf(node))
    for node in sorted(nodes, key=torch_api.sequence_number):
        if trace := _in_leaves(node, parameter_name) or _in_saved_tensors(node):
            yield node, trace


def _in_leaves(node: Node, parameter_name: Callable[[Tensor], str | None]) -> Json | None:
    for leaf in (following.variable for following, _ in node.next_functions if is_leaf(following)):
        if has_values(leaf) and not (highest := leaf.amax()) < math.inf:
            name = parameter_name(leaf)
            return {
                **describe_origin(node, "leaf", highest),
                **({"parameter": name} if name else {}),
            }
    return None


def _in_saved_tensors(node: Node) -> Json | None:
    if is_fused_attention(node) or isinstance(node, torch.autograd.function.BackwardCFunction):
        return None
    for kind, tensor in sorted(_saved_tensors(node), key=lambda saved: saved[0]):
        low, high = torch.aminmax(tensor)
        harmful = (_OVERFLOWS if kind == "result" else _MIXES_ITS_OPERANDS).fullmatch(
            operation_of(node)
        )
        if math.isnan(high) or (harmful and (math.isinf(low) or math.isinf(high))):
            return describe_origin(node, kind, high)
    return None


def _saved_tensors(node: Node) -> Iterator[tuple[str, Tensor]]:
    for name, saved in torch_api.saved_tensors(node):
        if has_values(saved):
            yield "result" if name.startswith("result") else "operand", saved
