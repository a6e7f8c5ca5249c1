"""Follows the first forward passes operation by operation, so that `compare` can name a cause."""

from __future__ import annotations

import math
import threading
from typing import Any

from torch import Tensor, nn

from attnscope import torch_api
from attnscope.attention_call import AttentionCall
from attnscope.experiments.model.observed.named_tensors import named_tensors, parameter_names
from attnscope.experiments.substitutes import Substitutes
from attnscope.readers.context import Compute, ReaderContext
from attnscope.recording.dataflow import DataflowWriter
from attnscope.recording.depth import Returned
from attnscope.recording.recorder import Guard
from attnscope.tensors.access import has_values, is_plain
from attnscope.tracing.dataflow.graph import Graph
from attnscope.tracing.dataflow.node import Node
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.operation import Operation

# Of the operations that are logged. A check is limited further, since it may never be compared.
_MOST_LOGGED = {"check": 8000, "compare": 100_000}
_MOST_SEEN = {"check": 100_000, "compare": 1_000_000}
_PASSES_IN_A_CHECK = 4


class DataflowHook:
    def __init__(self, context: ReaderContext) -> None:
        recorder = self._recorder = context.recorder
        self._purpose = "compare" if recorder.settings.is_comparison else "check"
        self._graph = Graph()
        self._writer = DataflowWriter(recorder, self._graph)
        self._substitutes = Substitutes(recorder.settings.substitutes)
        self._thread = threading.get_ident()
        self._is_on = True
        self._passes = 0
        self._latest_call: Node | None = None
        self._began_after: Node | None = None
        # Those of the operation that is running, which may turn out to end an attention call.
        self._parents: list[Node] = []
        recorder.keeps_every_call = recorder.settings.is_comparison
        context.operation_readers.insert(0, self._on_operation)
        context.calls.return_listeners.append(self._on_attention)

    @property
    def _is_following(self) -> bool:
        is_own = threading.get_ident() == self._thread
        return self._is_on and is_own and not torch_api.is_in_backward()

    def _on_operation(self, op: Operation, compute: Compute) -> Any:
        if not self._is_following:
            return compute()
        graph, parents = self._graph, None
        with Guard(self._on_failure):
            parents = graph.before(op)
        calls_before, outer = this_thread.calls_made, self._parents
        self._parents = parents or []
        try:
            returned = compute()
        finally:
            self._parents = outer
        if parents is None:
            return returned
        if self._substitutes.has_shifts:
            shifted = self._substitutes.shifted(op, parents, graph.places.here()[0])
            returned = shifted.function(*shifted.args, **shifted.kwargs) if shifted else returned
        with Guard(self._on_failure):
            is_call = this_thread.calls_made > calls_before and graph.known(returned) is not None
            if not is_call:
                graph.after(op, parents, returned)
            if (
                graph.logged > _MOST_LOGGED[self._purpose]
                or graph.count > _MOST_SEEN[self._purpose]
            ):
                self._stop()
        return returned

    def _on_attention(self, call: AttentionCall, returned: Returned) -> None:
        with Guard(self._on_failure):
            if self._is_following and is_plain(returned.out):
                self._note_call(call, returned)

    def _note_call(self, call: AttentionCall, returned: Returned) -> None:
        graph, out = self._graph, call.arrange_out(returned.out)
        self._substitutes.replace_output(returned.call_id, out)
        sources = [graph.node_of(each.tensor) for each in call.sources if is_plain(each.tensor)]
        # A kernel or a late division has made a node for the output already.
        earlier = [node for node in [graph.known(returned.out)] if node]
        parents = list(dict.fromkeys([*sources, *self._parents, *earlier]))
        node = self._latest_call = graph.add("attention", returned.out, parents, "activation")
        node.line, node.module = graph.places.here()
        graph.sketch(node, out)
        self._writer.write_call(call, returned.call_id, node, is_kept=returned.is_kept)

    def before_model(self, model: nn.Module, method: str | None, args: Any, kwargs: Any) -> None:
        if not self._is_following:
            return
        with Guard(self._on_failure):
            self._began_after = self._latest_call
            self._graph.places.note_model(model)
            names = parameter_names(getattr(model, method or "forward", None))
            for name, tensor in named_tensors({**dict(zip(names, args)), **kwargs}):
                self._graph.note_input(name, tensor)

    def after_model(self, returned: object) -> None:
        if not self._is_following or (call := self._latest_call) is None:
            return
        with Guard(self._on_failure):
            for name, tensor in named_tensors(returned):
                node = self._graph.known(tensor)
                if node and node.id >= call.id and has_values(tensor) and tensor.dim() > 0:
                    self._graph.sketch(node, tensor)
                    node.facts["output"] = name
            self._graph.release()
            self._passes += call is not self._began_after
            if self._purpose == "check" and self._passes >= _PASSES_IN_A_CHECK:
                self._stop()

    def before_backward(self, outputs: object) -> None:
        if not self._is_on:
            return
        steps = self._recorder.steps
        with Guard(self._on_failure):
            root = outputs[0] if isinstance(outputs, (tuple, list)) and outputs else outputs
            node = self._graph.known(root)
            if node and isinstance(root, Tensor) and root.numel() == 1:
                loss = float(root) / (steps.loss_scale or 1)
                node.facts.update(
                    {"loss": loss, "isMinimised": True} if math.isfinite(loss) else {}
                )
            # A script that compares two models may take the gradients of one after the other.
            if self._purpose == "check" or steps.has_optimizer:
                self._stop()
            self.flush()

    def flush(self) -> None:
        with Guard(self._on_failure):
            self._graph.release()
            self._writer.write_operations()

    def _stop(self) -> None:
        self.flush()
        self._turn_off()

    def _on_failure(self) -> None:
        """A check's verdict does not depend on the graph, so only a comparison reports this."""
        if self._purpose == "compare":
            self._recorder.note_own_failure()
        self._turn_off()

    def _turn_off(self) -> None:
        self._is_on = self._recorder.keeps_every_call = False
        self._graph = Graph()
        self._writer = DataflowWriter(self._recorder, self._graph)
        self._latest_call = self._began_after = None
