"""Stores what the axes of a call's q, k and v were made from, and what became of its output."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.tensors.access import is_plain, storage_id
from attnscope.tracing.axes import (
    Axis,
    Dim,
    Dims,
    reshaped,
    resized,
    size_of,
    source_dims,
    whole,
)
from attnscope.tracing.lineage import Lineage, Lineages, OutputViews, View


class Input(NamedTuple):
    lineage: Lineage
    leading: Dims
    rows: Dim
    columns: Dim


def input_of(lineages: Lineages, source: Tensor, view: Tensor) -> Input | None:
    if storage_id(view) != storage_id(source):
        return None
    lineage = lineages.of(source)
    *leading, rows, columns = source_dims(source, view)
    return Input(
        lineage,
        tuple(lineage.dims[at] for at in leading if at is not None),
        () if rows is None else lineage.dims[rows],
        () if columns is None else lineage.dims[columns],
    )


class Provenance:
    def __init__(self, lineages: Lineages, call: AttentionCall) -> None:
        self._lineages = lineages
        self._output: OutputViews | None = None
        self._inputs: dict[str, Input] = {}
        for role in "qkv":
            source = call.source_of(role)
            if source is None or not is_plain(source.tensor):
                continue
            found = input_of(lineages, source.tensor, source.views[role](source.tensor.detach()))
            if found is not None:
                self._inputs[role] = found
        mask = call.source_of("mask")
        self._mask_line = None if mask is None else lineages.of(mask.tensor).line

    def pass_on(self, out: Tensor, view: Tensor) -> None:
        """The output has q's axes, but for its last."""
        q = self._inputs.get("q")
        if q is None or storage_id(view) != storage_id(out) or view.dim() > out.dim() + 2:
            return
        self._output = OutputViews(Axis("features", view.size(-1), rank=view.dim()))
        sizes = list(view.shape[:-2])
        pieces = [piece for dim in q.leading for piece in dim]
        if size_of(pieces) * size_of(q.rows) * view.size(-1) != view.numel():
            return
        arranged = (*reshaped(q.leading, sizes), q.rows, whole(self._output.values))
        # Each of the output's dimensions is one or several of the view's.
        by_step = sorted(zip(view.stride(), arranged), key=lambda pair: -pair[0])
        dims = tuple(
            tuple(p for own, dim in by_step if step <= own < step * size for p in dim)
            for size, step in zip(out.shape, out.stride())
        )
        lineage = Lineage(
            tuple(map(resized, dims, out.shape)), "data", raw=q.lineage.raw, output_of=self._output
        )
        self._lineages.set(out, lineage)

    def tokens(self, leading: list[int]) -> Tensor | None:
        """A number per sample and key. Two are equal where the model's inputs were: at padding."""
        if (found := self._raw_input("k", leading)) is None:
            return None
        raw, order = found
        values = raw.detach().cpu().double()
        if values.dim() > 2:
            values = (values * torch.linspace(1, 2, values.size(-1), device="cpu")).sum(-1)
        return values.permute(order).contiguous().nan_to_num(0, 0, 0)

    def token_ids(self, role: str, leading: list[int]) -> Tensor | None:
        """By sample and position, if the rows of q or k were looked up from ids."""
        own = self._inputs.get(role)
        if own is None or own.lineage.raw is None or own.lineage.raw[0].is_floating_point():
            return None
        raw, dims = own.lineage.raw
        # A single sample has no axis to follow.
        if math.prod(leading[:1]) == 1 and own.rows in dims and raw.numel() == size_of(own.rows):
            return raw.reshape(1, -1)
        found = self._raw_input(role, leading)
        return raw.permute(found[1]) if found is not None and raw.dim() == 2 else None

    def _raw_input(self, role: str, leading: list[int]) -> tuple[Tensor, list[int]] | None:
        """The model's input, and which of its dimensions are the samples and the positions."""
        own = self._inputs.get(role)
        if own is None or own.lineage.raw is None or not own.leading or not own.rows:
            return None
        raw, dims = own.lineage.raw
        samples = own.leading[0][:1]
        order = [dims.index(dim) for dim in (samples, own.rows) if dim in dims]
        is_whole = len(order) == len(dims) == 2 and leading[:1] == [size_of(samples)]
        return (raw, order) if is_whole and len(leading) <= 2 else None

    def describe(self) -> Json:
        axes: dict[int, Json] = {}

        def pieces(dim: Dim) -> list[Json]:
            for axis in (piece.axis for piece in dim if piece.axis.id not in axes):
                axes[axis.id] = present(
                    {
                        **{name: getattr(axis, name) for name in _AXIS_FIELDS},
                        "parts": pieces(axis.parts),
                        "cues": [
                            present({"cue": hint, "location": describe_line(line)})
                            for hint, line in axis.hints.items()
                        ],
                    }
                )
            return [{"axis": piece.axis.id, "size": piece.size} for piece in dim]

        def view(each: View) -> Json:
            return present(
                {
                    "operation": each.operation,
                    "location": describe_line(each.line),
                    "shape": each.shape,
                    "dims": list(map(pieces, each.dims)),
                }
            )

        inputs = {
            role: {
                "leading": list(map(pieces, each.leading)),
                "rows": pieces(each.rows),
                "columns": pieces(each.columns),
                "views": list(map(view, each.lineage.views)),
                "isBuffer": each.lineage.kind == "buffer",
                "factor": each.lineage.factor if math.isfinite(each.lineage.factor) else 1,
            }
            for role, each in self._inputs.items()
        }
        output = self._output and {
            "columns": pieces(whole(self._output.values)),
            "views": list(map(view, self._output.views)),
        }
        return present(
            {
                "inputs": inputs,
                "output": output,
                "maskMadeAt": describe_line(self._mask_line),
                "axes": list(axes.values()),
            }
        )


_AXIS_FIELDS = ("id", "family", "kind", "size", "position", "rank")
