"""Moves a batch's positions to the end of the length that the model is configured for."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from attnscope.experiments.model.intent.documents import POSITION_IDS
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.rerun.changes import substitute
from attnscope.experiments.model.rerun.rerun import Proceed, Unsupported
from attnscope.experiments.model.rerun.trace import Node, Trace
from attnscope.experiments.model.rotary.scores import Rotated
from attnscope.tracing.operation import Operation

_LENGTHS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_seq_length"),
    *("max_sequence_length", "block_size", "context_length", "max_len"),
)
_INDICES = (torch.int32, torch.int64)


class FarPositions:
    """A step. It moves whatever the tables use: an argument, an `arange`, or a slice."""

    def __init__(self, call: Invocation, near: Rotated, comments: Comments) -> None:
        self._count = near.own.size(-1)
        stated = comments.expected.get("length")
        self.length = stated.value if stated else call.setting(*_LENGTHS) or 0
        self._trace = Trace(call, lambda *_: None)
        sources = {each for table in near.tables for each in table.ancestors()}
        read = {each for node in sources for each in node.argument_ids}
        named = [
            each
            for name, each in call.inputs.items()
            if POSITION_IDS.search(name) and id(each) in read
        ]
        self._argument = named[0] if named else None
        ranges = [
            each for each in sources if each.name == "arange" and each.shape == (self._count,)
        ]
        # With two, one may count the frequencies.
        self._range = ranges[0].place if len({each.place for each in ranges}) == 1 else None
        slices = [each for each in sources if _is_slice_of_table(each, self._count)]
        self._slices = {each.place for each in slices}
        if self._argument is None and self._range is None:
            lengths = [each.operand_shapes[0][_sliced_axis(each)] for each in slices]
            self.length = min([*lengths, self.length or max(lengths)]) if lengths else 0

    @property
    def moves(self) -> bool:
        return self.length > 2 * self._count

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        offset = self.length - self._count
        if self._argument is not None:
            moved = self._argument + (self.length - 1 - self._argument.max())
            op = substitute(op, self._argument, moved)
        elif self._range is not None:
            if op.name == "arange" and self._trace.place() == self._range:
                return _moved_range(proceed(op), offset, self._count)
        elif op.name in ("getitem", "narrow") and self._trace.place() in self._slices:
            result, table = proceed(op), op.args[0]
            axes = [at for at, size in enumerate(table.shape) if size >= self.length]
            if axes and self._count in result.shape:
                op = op.with_argument(0, "input", table.narrow(axes[0], offset, self._count))
        _require_indices_in_range(op)
        return proceed(op)


def _moved_range(values: Tensor, offset: int, count: int) -> Tensor:
    """It keeps its dtype, so it is rounded as that of a long sequence would be."""
    if values.shape != (count,):
        return values
    return torch.arange(offset, offset + count, device=values.device).to(values.dtype)


def _is_slice_of_table(node: Node, count: int) -> bool:
    is_stored = (
        node.name in ("getitem", "narrow") and node.parents == [None] and not node.argument_ids
    )
    return is_stored and count in node.shape and max(node.operand_shapes[0]) > max(node.shape)


def _sliced_axis(node: Node) -> int:
    shape = list(node.operand_shapes[0])
    return shape.index(max(shape))


def _require_indices_in_range(op: Operation) -> None:
    """On a GPU, an index out of range would end the script's process."""
    indices = [
        each
        for each in op.tensors[op.name != "embedding" :]
        if each.dtype in _INDICES and each.numel()
    ]
    if not indices or not op.name.startswith(
        ("embedding", "getitem", "setitem", "index_", "gather", "scatter")
    ):
        return
    table, index = (
        (op.tensors[1], None) if op.name == "embedding" else (op.tensors[0], op.argument(1, "dim"))
    )
    if op.name in ("getitem", "setitem"):
        items = [
            each for each in (index if isinstance(index, tuple) else (index,)) if each is not None
        ]
        last = max((at for at, each in enumerate(items) if each is Ellipsis), default=len(items))
        axes = [at if at < last else at - len(items) for at in range(len(items))]
        pairs = [
            (each, axis) for each, axis in zip(items, axes) if any(each is one for one in indices)
        ]
    else:
        pairs = [(indices[0], index or 0)]
    if any(each.max() >= table.size(axis) for each, axis in pairs):
        raise Unsupported("arguments")
