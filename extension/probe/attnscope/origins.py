"""Where a NaN or Inf came from, in the forward and in the backward pass."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from attnscope.graph import Node, is_fused_attention, is_leaf, reachable
from attnscope.locations import describe_line
from attnscope.log import Json
from attnscope.node_lines import line_of
from attnscope.tensors import dtype_name, is_plain, unobserved


def _has_values(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and is_plain(value)
        and value.is_floating_point()
        and value.element_size() > 1
        and value.numel() > 0
    )


def _describe(node: Node, kind: str, high: Tensor) -> Json:
    described = {
        "kind": kind,
        "operation": re.sub(r"Backward\d*$", "", type(node).__name__),
        "custom": isinstance(node, torch.autograd.function.BackwardCFunction),
        "value": "nan" if math.isnan(high) else "inf",
        "dtype": dtype_name(high),
        "location": describe_line(line_of(node)),
    }
    return {name: value for name, value in described.items() if value is not None}


def _saved_tensors(node: Node) -> Iterable[tuple[str, object]]:
    for raw in (name for name in dir(node) if name.startswith("_raw_saved_")):
        name = raw.removeprefix("_raw")
        try:
            # Unpacking would rerun a checkpoint.
            if getattr(getattr(node, raw), "unpack_hook", None) is None:
                yield name, getattr(node, name)
        except RuntimeError:  # freed by an earlier backward, or overwritten
            continue


def earliest_forward_trace(
    tensors: Iterable[Tensor], parameter_name: Callable[[Tensor], str | None]
) -> Json | None:
    """The first operation behind these tensors that saved a NaN or +Inf. Masks hold -Inf."""
    nodes = (node for node in reachable(t.grad_fn for t in tensors) if not is_leaf(node))
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        for leaf in (following for following, _ in node.next_functions if is_leaf(following)):
            if _has_values(leaf.variable) and not (high := leaf.variable.amax()) < math.inf:
                name = parameter_name(leaf.variable)
                return {**_describe(node, "leaf", high), **({"parameter": name} if name else {})}
        if is_fused_attention(node):
            continue
        saved = {name: value for name, value in _saved_tensors(node) if _has_values(value)}
        for name in sorted(saved, key=lambda name: name.startswith("_saved_result")):
            if not (high := torch.amax(saved[name])) < math.inf:  # type: ignore[arg-type]
                kind = "result" if name.startswith("_saved_result") else "operand"
                return _describe(node, kind, high)
    return None


class BackwardTrace:
    """Notes the range of every gradient in one backward pass, without waiting for the device."""

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []
        self._ranges: list[tuple[Node, int, Tensor, Tensor]] = []
        self._enclosing: dict[Node, Node] = {}
        self._sources: dict[Node, tuple[Node, Tensor]] = {}

    def watch(self, roots: list[Node]) -> None:
        # A reentrant checkpoint starts a backward pass inside a node of the outer one.
        enclosing = torch._C._current_autograd_node()
        self._enclosing.update((root, enclosing) for root in roots if enclosing is not None)
        for node in reachable(roots):
            if not is_leaf(node):
                self._handles.append(node.register_hook(partial(self._note, node)))

    def _note(self, node: Node, produced: tuple[Tensor | None, ...], _: object) -> None:
        with unobserved():
            for index, gradient in enumerate(produced):
                if gradient is not None and _has_values(gradient):
                    self._ranges.append((node, index, *torch.aminmax(gradient)))

    def finish(self) -> None:
        for handle in self._handles:
            handle.remove()
        by_device: defaultdict[torch.device, list[Tensor]] = defaultdict(list)
        for _, _, low, high in self._ranges:
            by_device[low.device] += [low, high]
        if all(torch.stack(bounds).isfinite().all() for bounds in by_device.values()):
            return
        for node, index, low, high in self._ranges:
            if not (math.isfinite(low) and math.isfinite(high)):
                self._sources.setdefault(node.next_functions[index][0], (node, high))

    def birth_behind(self, receiver: Node) -> Json | None:
        """Follows non-finite gradients back to the node that made one out of finite ones."""
        birth = None
        while source := self._sources.get(receiver) or self._enclosing_source(receiver):
            birth, receiver = source, source[0]
        return None if birth is None else _describe(birth[0], "backward", birth[1])

    def _enclosing_source(self, root: Node) -> tuple[Node, Tensor] | None:
        return self._sources.get(self._enclosing[root]) if root in self._enclosing else None

    def birth_behind_weights(self) -> Json | None:
        leaf = next(filter(is_leaf, self._sources), None)
        return None if leaf is None else self.birth_behind(leaf)
