"""Logs the graph of operations, and what was done to q, k and v before each kept call."""

from __future__ import annotations

import math

from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.base.fields import Json, present
from attnscope.base.locations import Line, describe_line
from attnscope.capture.tensor_file import TensorFile
from attnscope.recording.recorder import Recorder
from attnscope.tracing.dataflow.graph import Graph
from attnscope.tracing.dataflow.node import Node
from attnscope.tracing.dataflow.preparation import preparation_of

_OPERATIONS_IN_AN_EVENT = 250
_MOST_PARENTS = 256


class DataflowWriter:
    def __init__(self, recorder: Recorder, graph: Graph) -> None:
        self._recorder, self._graph = recorder, graph
        self._has_calls = False

    def write_operations(self) -> None:
        """A process with no attention, such as a data loader's, logs none."""
        if not self._has_calls:
            return
        nodes, self._graph.unwritten = self._graph.unwritten, []
        nodes.sort(key=lambda node: node.id)
        for first in range(0, len(nodes), _OPERATIONS_IN_AN_EVENT):
            some = nodes[first : first + _OPERATIONS_IN_AN_EVENT]
            lines = list(dict.fromkeys(node.line for node in some if node.line))
            self._recorder.log.write(
                "operations",
                lines=list(map(describe_line, lines)),
                operations=[_describe(node, lines) for node in some],
            )

    def write_call(self, call: AttentionCall, call_id: int, node: Node, *, is_kept: bool) -> None:
        self._has_calls = True
        inputs: dict[str, Json] = {}
        tensors: dict[str, Tensor] = {}
        for role in "qkv":
            source = call.source_of(role)
            if source is None or source.tensor.is_nested:
                return
            last = self._graph.node_of(source.tensor)
            inputs[role] = {"operation": last.id}
            found = is_kept and preparation_of(last, source.tensor, source.views[role])
            if found:
                inputs[role]["preparation"] = {
                    "projected": found.projected.id,
                    "path": [each.id for each in found.path],
                    "steps": [[each.id for each in step.operations] for step in found.steps],
                }
                tensors.update((f"{role}{at}", step.before) for at, step in enumerate(found.steps))
        file = self._store(call_id, tensors) if tensors else None
        self._recorder.log.write(
            "traced", call=call_id, operation=node.id, inputs=inputs, file=file
        )

    def _store(self, call_id: int, tensors: dict[str, Tensor]) -> str | None:
        file, log = TensorFile(tensors), self._recorder.log
        if not (log.is_open and self._recorder.policy.spend_on_steps(file.byte_count)):
            return None
        path = log.folder / f"call-{call_id}-steps.safetensors"
        try:
            file.write(path)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return path.name


def _describe(node: Node, lines: list[Line]) -> Json:
    facts = {
        name: present(each) if isinstance(each, dict) else each for name, each in node.facts.items()
    }
    return present(
        {
            "id": node.id,
            "name": node.name,
            "kind": node.kind,
            "parents": [each.id for each in node.parents[:_MOST_PARENTS]],
            "shape": node.shape,
            "dtype": node.dtype,
            "line": node.line and lines.index(node.line),
            "module": node.module,
            "isProduct": node.is_product or None,
            "sketch": _as_numbers(node.sketch),
            **facts,
        }
    )


def _as_numbers(sketch: Tensor | None) -> list[float] | None:
    numbers = [] if sketch is None else [float(f"{each:.8g}") for each in sketch.tolist()]
    return numbers if numbers and all(map(math.isfinite, numbers)) else None
