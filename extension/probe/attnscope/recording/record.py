"""The record of one call: its facts, inputs and results, outside the script's graph."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.base.fields import Json
from attnscope.experiments.model.model_call import ModelCall
from attnscope.tensors.access import version_of, without_broadcast
from attnscope.tensors.scores import measure_scores
from attnscope.tensors.statistics import describe_all, nonfinite_roles
from attnscope.tensors.worst_head import Cut, can_cut, norms_by_head, worst_cut


class CallRecord:
    """A light step drops most records unread, so the inputs are arranged only when asked for."""

    backend: str | None = None
    # Set once only the worst head is held.
    cut: Cut | None = None
    # By sample and head, once `scores` has measured them.
    largest_scores: Tensor | None = None
    # Light steps set the rest. The outermost module's call, to run again if this one fails:
    model_call: ModelCall | None = None
    # It has no graph, so nothing keeps the script from writing to its tensors.
    is_inference = False
    # The graph's hooks hold this, so it is dead if the graph was freed with no backward.
    awaiting_backward: weakref.ref[Any] | None = None
    # Inputs that are views of weights, whose memory FSDP frees after each pass.
    weights: Sequence[Tensor] = ()
    # Of its mask, and whatever else it holds that is not the size of q or k.
    other_bytes = 0

    def __init__(self, site: int, call: AttentionCall, order: int = 0) -> None:
        self.site, self.traits, self.recover = site, call.traits, call.recover
        self.modify_scores = call.modify_scores
        # Of the calls in forward.
        self.order = order
        # `out`, `gradOut` and the gradients.
        self.results: dict[str, Tensor] = {}
        self._unread: AttentionCall | None = call
        self._inputs: dict[str, Tensor] = {}
        self._facts: Json = {}
        self._versions: dict[str, tuple[Tensor, int]] = {}

    def read(self) -> None:
        """Arranges the inputs, and drops the call and with it the script's graph."""
        if (call := self._unread) is not None:
            self._inputs = {role: t.detach() for role, t in call.arranged_inputs().items()}
            self._facts, self._unread = call.describe(), None

    @property
    def inputs(self) -> dict[str, Tensor]:
        self.read()
        return self._inputs

    @property
    def facts(self) -> Json:
        """The fields of its `call` event."""
        self.read()
        return self._facts

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.inputs, **self.results}

    def replace_tensors(self, inputs: dict[str, Tensor], results: dict[str, Tensor]) -> None:
        self.read()
        self._inputs, self.results, self._versions = inputs, results, {}

    def copy(self) -> CallRecord:
        """With the same tensors, but those results that have been overwritten."""
        self.read()
        other = copy.copy(self)
        other.replace_tensors(self._inputs, self.intact(self.results))
        return other

    def note_versions(self, tensors: dict[str, Tensor]) -> None:
        self._versions.update((role, (each, version_of(each))) for role, each in tensors.items())

    def _is_overwritten(self, role: str) -> bool:
        noted = self._versions.get(role)
        return noted is not None and version_of(noted[0]) != noted[1]

    @property
    def is_intact(self) -> bool:
        return not (self._versions and any(map(self._is_overwritten, self._versions)))

    def intact(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A tensor that was overwritten since the call is no longer what the kernel saw."""
        return {role: each for role, each in tensors.items() if not self._is_overwritten(role)}

    def clone_tensors(self) -> None:
        self.replace_tensors(
            {role: without_broadcast(t).clone().expand(t.shape) for role, t in self.inputs.items()},
            {role: tensor.clone() for role, tensor in self.results.items()},
        )

    def cut_down(self, norms: dict[str, Tensor] | None = None) -> None:
        tensors = self.tensors
        if self.cut is None and can_cut(tensors, self.facts):
            self.cut = worst_cut(tensors, norms or norms_by_head(tensors))
            self.replace_tensors(self.cut.of(self.inputs), self.cut.of(self.results))

    def scores(self) -> Json | None:
        inputs, facts = self.inputs, self.facts
        is_top_left = facts["causal"] and "variant" not in facts
        # If the shapes disagree, the real call raises PyTorch's own error.
        with suppress(RuntimeError, IndexError):
            arguments = (inputs["q"], inputs["k"], inputs.get("mask"), facts["scale"], is_top_left)
            described, self.largest_scores = measure_scores(*arguments)
            return described
        return None

    def first_nonfinite(self) -> str | None:
        """`input`, `output`, `arrived` for the output's gradient, or `born` for the inputs'."""
        places = {"out": "output", "gradOut": "arrived", **dict.fromkeys(self.inputs, "input")}
        found = {places.get(role, "born") for role in nonfinite_roles(describe_all(self.tensors))}
        return next((at for at in ("input", "output", "arrived", "born") if at in found), None)
