"""Builds the graph of operations. Only activations, and what they depend on, are logged."""

from __future__ import annotations

import math
import sys
import weakref
from collections import deque

from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.frames import outward
from attnscope.tensors.access import dtype_name, has_values, is_plain
from attnscope.tensors.table import TensorTable
from attnscope.tracing.dataflow import kinds, moves
from attnscope.tracing.dataflow.node import Kind, Node
from attnscope.tracing.dataflow.places import Places
from attnscope.tracing.dataflow.summaries import moments_of, sketch_of
from attnscope.tracing.operation import Operation

# A loop that prepares data could otherwise keep every one of its operations in memory.
_DEEPEST = 64
_MOST_WRITERS = 4
_LARGEST_SKETCHED = 2**24
_HELD = {"count": 128, "elements": 2**22, "bytes": 2**28}
# The summaries of a smaller input would give its values away.
_SMALLEST_INPUT = 65


class Graph:
    def __init__(self) -> None:
        self.places = Places()
        self.count = self.logged = 0
        self.unwritten: list[Node] = []
        self._nodes: TensorTable[Node] = TensorTable()
        # By storage, the latest operations that wrote to it in place.
        self._writers: dict[int, deque[tuple[Node, moves.Place]]] = {}
        self._held: deque[Node] = deque()
        self._held_bytes = 0

    def known(self, tensor: object) -> Node | None:
        return self._nodes.get(tensor)

    def node_of(self, tensor: Tensor) -> Node:
        node = self._nodes.get(tensor)
        if isinstance(tensor, nn.Parameter):
            # How a weight was initialised or loaded does not matter.
            return node if node and node.name == "weight" else self._weight(tensor)
        written = self._last_write_to(tensor)
        if node is None:
            node = self.add("tensor", tensor, [], "given")
        elif written is not None and written[0].id > node.id:
            writer, part = written
            move = moves.move_through_storage(tensor, node, writer, part)
            node = self.add(writer.name, tensor, [node, writer], _kind_from([node, writer]))
            node.line, node.module = writer.line, writer.module
            node.move, node.facts["isMove"] = move, move is not None or None
            self._hold(node, tensor)
        return node

    def add(self, name: str, tensor: Tensor, parents: list[Node], kind: Kind) -> Node:
        self.count += 1
        node = Node(self.count, name, kind, parents, tuple(tensor.shape), dtype_name(tensor))
        self._nodes.set(tensor, node)
        if kind == "activation":
            self._log(node)
        else:
            node.has_weights = any(each.has_weights for each in parents)
            node.depth = 1 + max((each.depth for each in parents), default=0)
            if node.depth > _DEEPEST:
                node.parents, node.depth = [], 0
        return node

    def note_input(self, name: str, tensor: Tensor) -> None:
        if not has_values(tensor) or tensor.numel() < _SMALLEST_INPUT:
            return
        source = self.node_of(tensor)
        if source.kind == "given":
            node = self.add("input", tensor, [], "activation")
            node.facts["input"] = name
            self.sketch(node, tensor)

    def before(self, op: Operation) -> list[Node]:
        """Returns the operation's parents."""
        if (target := op.written) is not None:
            storage = _storage_of(target)
            for node in self._held:
                if node.value is not None and _storage_of(node.value) == storage:
                    node.value = node.value.clone()
        if op.is_factory:
            return []
        read = op.tensors[:1] if op.name in moves.READS_FIRST_TENSOR else op.tensors
        return [self.node_of(tensor) for tensor in (read[1:] if op.name == "copy" else read)]

    def after(self, op: Operation, parents: list[Node], returned: object) -> None:
        target = op.written
        if op.name in kinds.COMPARISONS and target is None:
            self._note_comparison(op, parents)
        elif target is not None:
            node = self._note_result(op, parents, target, None)
            writers = self._writers.setdefault(_storage_of(target), deque(maxlen=_MOST_WRITERS))
            writers.append((node, moves.Place.of(target)))
        elif isinstance(returned, (tuple, list)):
            for index, each in enumerate(returned):
                if _is_new(each, op):
                    self._note_result(op, parents, each, index)
        elif isinstance(returned, Tensor) and _is_new(returned, op):
            self._note_result(op, parents, returned, None)

    def sketch(self, node: Node, tensor: Tensor) -> None:
        is_wanted = node.kind == "activation" and node.sketch is None
        if is_wanted and has_values(tensor) and tensor.dim() > 0:
            node.sketch = sketch_of(tensor)

    def release(self) -> None:
        while self._held:
            self._release_oldest()

    def _last_write_to(self, tensor: Tensor) -> tuple[Node, moves.Place] | None:
        """k and v may be cached in separate parts of one storage."""
        writers = reversed(self._writers.get(_storage_of(tensor), ()))
        return next((each for each in writers if each[1].overlaps(moves.Place.of(tensor))), None)

    def _note_result(
        self, op: Operation, parents: list[Node], result: Tensor, index: int | None
    ) -> Node:
        kind = "fixed" if kinds.is_from_numbers(op, result) else _kind_from(parents)
        is_product = kind != "fixed" and kinds.is_product(op)
        rows = kinds.rows_looked_up(op, parents) if kind != "fixed" and parents else None
        if is_product or rows is not None:
            kind = "activation"
        is_move = bool(parents) and rows is None and moves.is_move(op, result)
        if kind == "activation" and op.name != "copy":
            self._note_operands(op, parents, is_product=is_product)
        node = self.add(op.name, result, parents, kind)
        node.line, node.module = self.places.here()
        node.is_product = is_product
        node.facts["numbers"] = kinds.numbers_in(op) or None
        if kind != "activation":
            return node
        if rows is not None:
            node.facts["lookup"] = {"firstPosition": kinds.first_position(rows)}
        if kinds.is_loss(op, result) and math.isfinite(loss := float(result)):
            node.facts["loss"] = loss
        # A part of a fused projection may equal a whole projection in another model.
        is_part = is_move and result.numel() < op.tensors[0].numel()
        if (is_part or not is_move) and result.numel() <= _LARGEST_SKETCHED:
            self.sketch(node, result)
        self._hold(node, result)
        if is_move:
            node.facts["isMove"] = True
            node.move = moves.move_of(op, parents, result, index)
        return node

    def _note_operands(self, op: Operation, parents: list[Node], *, is_product: bool) -> None:
        for tensor, parent in zip(op.tensors, parents):
            if is_product and tensor.numel() <= _LARGEST_SKETCHED:
                self.sketch(parent, tensor)
            is_plain_weight = parent.kind == "given" and not parent.has_weights
            if is_plain_weight and not parent.is_logged and has_values(tensor):
                base = torch_api.base(tensor)
                is_part = base is not None and is_plain(base) and base.dtype == tensor.dtype
                whole = base if base is not None and is_part else tensor
                if whole.numel() >= _SMALLEST_INPUT:
                    parent.facts["moments"] = moments_of(whole)

    def _note_comparison(self, op: Operation, parents: list[Node]) -> None:
        if len(parents) == 2 and all(each.kind == "activation" for each in parents):
            for tensor, parent in zip(op.tensors, parents):
                self.sketch(parent, tensor)
            self.count += 1
            name = "assert_close" if _is_in_testing() else op.name
            node = Node(self.count, name, "activation", parents, (), "bool")
            node.line, node.module = self.places.here()
            self._log(node)

    def _weight(self, weight: nn.Parameter) -> Node:
        node = self.add("weight", weight, [], "given")
        node.has_weights, node.weight = True, weakref.ref(weight)
        return node

    def _log(self, node: Node) -> None:
        waiting = [node]
        while waiting:
            each = waiting.pop()
            if each.is_logged:
                continue
            each.is_logged = True
            self.logged += 1
            self.unwritten.append(each)
            waiting += each.parents
            # Only now, since a weight may be loaded after it is first read.
            weight = each.weight() if each.weight else None
            if weight is not None and has_values(weight):
                each.facts.update(weight=self.places.name_of(weight), moments=moments_of(weight))

    def _hold(self, node: Node, tensor: Tensor) -> None:
        if node.kind != "activation":
            return
        if tensor.numel() <= _HELD["elements"]:
            node.value = tensor.detach()
            self._held_bytes += node.value.nbytes
        self._held.append(node)
        while len(self._held) > _HELD["count"] or self._held_bytes > _HELD["bytes"]:
            self._release_oldest()

    def _release_oldest(self) -> None:
        node = self._held.popleft()
        self._held_bytes -= 0 if node.value is None else node.value.nbytes
        node.value = node.move = None


def _kind_from(parents: list[Node]) -> Kind:
    found = {each.kind for each in parents}
    if "activation" in found:
        return "activation"
    return "fixed" if found == {"fixed"} else "given"


def _is_new(result: object, op: Operation) -> bool:
    """`contiguous` or dropout may return its own input."""
    if not (isinstance(result, Tensor) and is_plain(result)):
        return False
    return result.numel() > 0 and all(result is not each for each in op.tensors)


def _storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_in_testing() -> bool:
    modules = (str(frame.f_globals.get("__name__")) for frame in outward(sys._getframe()))
    return any(name.startswith("torch.testing") for name in modules)
