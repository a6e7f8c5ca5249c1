"""Finds the first operation that carries a change to a token that must not get it.

Two traced passes give a checksum for each token of each tensor. From the predictions, the search
goes back through tensors in which protected tokens have changed, or cannot be told apart.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.experiments.model.leaks.measure import LEAST_CHANGE, Control
from attnscope.experiments.model.leaks.trials import Trial
from attnscope.experiments.model.leaks.unused_mask import find_unused_mask
from attnscope.experiments.model.observed.axes import Axes
from attnscope.experiments.model.rerun.rerun import LIBRARY_ATTENTION, SDPA
from attnscope.experiments.model.rerun.trace import ATTENTION, Node, Trace, pseudo_random
from attnscope.tracing.operation import PRODUCTS, Operation

_MIXES_TOKENS = re.compile(
    r"conv.*|.*pool.*|.*fft.*|.*_norm|normalize|cum.*|roll|flip|interpolate|unfold|lstm|gru|rnn_.*"
    r"|mean|sum|std|var|var_mean|std_mean|a?max|a?min|norm|logsumexp"
)
_MASKING = {"masked_fill", "where", "add", "mul", "sub", "tril"}
_STEPS_TO_SOFTMAX = 12
_SUMS, _PERIOD = 3, 4093
_MOST_SEARCHED = 256
# A change is diluted on its way to the predictions more often than it grows.
_SHARE_OF_FINAL_CHANGE = 1 / 30

State = Literal["unchanged", "apart", "unknown", "crossed"]


class _Checksums(NamedTuple):
    """Of one tensor under one guess at its axes. Each starts with (samples, positions)."""

    sums: Tensor
    norms: Tensor
    # The axes have exactly the sizes of the input's, and are not factors of larger ones.
    is_exact: bool


class Crossing(NamedTuple):
    node: Node
    facts: Json
    # The padding is zeros, which add nothing to a sum or a convolution.
    only_reads_zeros: bool

    @property
    def is_among_tokens(self) -> bool:
        return bool(self.facts["hasPositions"] or self.facts["isBeforeAttention"])


def find_crossing(control: Control, trial: Trial, change: float) -> Crossing | None:
    rerun, search = (
        control.rerun,
        _Search(trial, max(LEAST_CHANGE, change * _SHARE_OF_FINAL_CHANGE)),
    )
    rerun.run(Trace(rerun.call, search.note_control))
    unused: dict[Node, Json | None] = {}

    def note_changed(node: Node, op: Operation, value: Tensor) -> None:
        search.note_changed(node, op, value)
        if node.name in ATTENTION and len(unused) < _MOST_SEARCHED:
            unused[node] = find_unused_mask(trial, trace, node)

    trace = Trace(rerun.call, note_changed)
    rerun.run(trace, *control.steps_for(trial))
    ends = [
        node
        for node in trace.nodes
        if node.shape == control.predictions.shape and node in search.came_from
    ]
    if not ends:
        return None
    path = [ends[-1]]
    while (earlier := search.came_from[path[-1]]) is not None:
        path.append(earlier)
    crossing = search.describe(path[::-1], trace)
    return crossing._replace(
        facts=present({**crossing.facts, "rightMask": unused.get(crossing.node)})
    )


class _Search:
    def __init__(self, trial: Trial, limit: float) -> None:
        self._trial, self._limit = trial, limit
        alignment = trial.alignment
        # By a tensor's number of positions, the tokens that must not change.
        self._protected = {alignment.positions: ~trial.changed}
        if trial.kind == "sample":
            self._protected = {1: ~trial.changed[:, :1]}
        elif alignment.is_per_token or trial.kind == "future":
            self._protected[alignment.rows] = trial.protected
            if trial.kind == "padding" and not alignment.prediction.is_last_read:
                self._protected[alignment.positions] = ~trial.changed
        else:
            self._protected.setdefault(alignment.rows, torch.ones_like(trial.protected))
            self._protected.setdefault(1, torch.ones_like(trial.protected[:, :1]))
        self._control: dict[object, list[_Checksums]] = {}
        self.states: dict[Node, State] = {}
        self.came_from: dict[Node, Node | None] = {}
        self._origins: dict[Node, int] = {}

    def note_control(self, node: Node, _: Operation, value: Tensor) -> None:
        self._control[node.key] = self._checksums(value)

    def note_changed(self, node: Node, _: Operation, value: Tensor) -> None:
        state = self.states[node] = self._state(self._control.get(node.key), self._checksums(value))
        if state in ("unknown", "crossed"):
            parents = [each for each in node.parents if each is not None and each in self._origins]
            earliest = self.came_from[node] = min(
                parents, key=self._origins.__getitem__, default=None
            )
            self._origins[node] = node.index if earliest is None else self._origins[earliest]

    def _checksums(self, value: Tensor) -> list[_Checksums]:
        """The first is of the whole tensor."""
        if value.numel() == 0 or not (value.is_floating_point() or value.is_complex()):
            return []
        value = (torch.view_as_real(value.resolve_conj()) if value.is_complex() else value).float()
        value = value.nan_to_num(0, 0, 0).where(value > -1e4, 0)
        found = []
        for grid, is_exact in [
            (value.reshape(1, -1, value.size(-1) if value.ndim else 1).mean(1, True), False),
            *self._arrangements(value),
        ]:
            weights = _weights(grid.size(-1), grid.device)
            found.append(_Checksums(grid @ weights, grid.norm(dim=-1), is_exact))
        return found

    def _arrangements(self, value: Tensor) -> Iterator[tuple[Tensor, bool]]:
        samples = self._trial.alignment.samples
        for tensor, axis, is_exact in _sample_axes(value, samples, self._protected):
            for length in self._protected:
                axes = [at for at, size in enumerate(tensor.shape) if size == length and at != axis]
                if length > 1:
                    yield from ((Axes(axis, at).arrange(tensor), is_exact) for at in axes[:2])
                elif self._trial.kind == "sample" or not set(tensor.shape[1:]) & (
                    set(self._protected) - {1}
                ):
                    yield (
                        Axes(axis, None).arrange(tensor),
                        is_exact and (self._trial.kind == "sample" or tensor.ndim <= 2),
                    )

    def _state(self, control: list[_Checksums] | None, changed: list[_Checksums]) -> State:
        if not changed:
            return "unchanged"
        if control is None or [each.sums.shape for each in control] != [
            each.sums.shape for each in changed
        ]:
            return "unknown"
        if all(torch.equal(old.sums, new.sums) for old, new in zip(control, changed)):
            return "unchanged"
        for old, new in zip(control[1:], changed[1:]):
            protected = self._protected[old.sums.size(1)].to(old.sums.device)
            limit = self._limit * old.norms.square().mean().sqrt()
            if not ((new.sums - old.sums).abs().amax(-1) > limit)[protected].any():
                return "apart"
        return "crossed" if any(each.is_exact for each in changed) else "unknown"

    def describe(self, path: list[Node], trace: Trace) -> Crossing:
        known = (at for at, node in enumerate(path) if self.states[node] == "crossed")
        crossed = next(known, len(path) - 1)
        mixing = (at for at, node in enumerate(path[: crossed + 1]) if _mixes_tokens(node))
        at = next(mixing, crossed)
        node = path[at]
        if node.name in PRODUCTS:
            # Both of attention's products mix tokens, as far as the softmax between them allows.
            nearby = [
                *(
                    each
                    for parent in node.parents
                    if parent
                    for each in parent.ancestors(_ends_weights)
                ),
                *path[at : at + _STEPS_TO_SOFTMAX],
            ]
            node = next((each for each in nearby if each.name == "softmax"), node)
        masking, mask = _mask_of(node, self.states)
        alignment = self._trial.alignment
        operand = next(iter(node.operand_shapes), node.shape)
        facts = {
            **(masking or node).describe(),
            "operation": node.name,
            "isMasked": mask is not None or masking is not None or None,
            "mask": mask and mask.describe(),
            "keys": _keys_of(node),
            "hasPositions": self._has_positions(node),
            "hasOtherAttention": any(
                _keys_of(each) == alignment.positions != alignment.samples for each in trace.nodes
            ),
            "isPairwise": list(node.shape).count(alignment.samples)
            > list(operand).count(alignment.samples),
            "isBeforeAttention": any(
                each.name in ATTENTION and each.index >= node.index and len(each.shape) > 2
                for each in trace.nodes
            ),
        }
        return Crossing(
            node, present(facts), node.name not in ATTENTION and self._reads_zeros(path[0])
        )

    def _has_positions(self, node: Node) -> bool:
        """Which axis of an image or a video holds positions is not known."""
        alignment, sizes = self._trial.alignment, list(node.shape[:-1])
        if alignment.samples in sizes:
            sizes.remove(alignment.samples)
        is_sequence = alignment.stream.values.ndim <= 3 and alignment.positions > 1
        return is_sequence and any(size % alignment.positions == 0 for size in sizes)

    def _reads_zeros(self, node: Node) -> bool:
        trial = self._trial
        if trial.kind != "padding":
            return False
        parents = [
            each for each in node.parents if each is not None and self.states.get(each) == "apart"
        ]
        if not parents:
            return not trial.alignment.tokens[trial.changed.to(trial.alignment.tokens.device)].any()
        return any(
            each.norms.shape == trial.changed.shape and not each.norms.cpu()[trial.changed].any()
            for each in self._control[parents[0].key]
        )


def _weights(count: int, device: torch.device) -> Tensor:
    """Several columns, since a change can cancel in one sum by chance."""
    return _repeating_weights(device).repeat(-(-count // _PERIOD), 1)[:count]


@functools.cache
def _repeating_weights(device: torch.device) -> Tensor:
    return pseudo_random(_PERIOD * _SUMS, device).view(_PERIOD, _SUMS)


def _sample_axes(
    value: Tensor, samples: int, lengths: Sequence[int] | dict[int, Tensor]
) -> Iterator[tuple[Tensor, int | None, bool]]:
    """The axis may also hold heads or positions, before or after the samples."""
    if samples == 1:
        yield value, None, True
        return
    for axis, size in enumerate(value.shape[:3]):
        if size == samples:
            yield value, axis, True
        elif size % samples == 0 and axis < min(2, value.ndim - 1):
            is_exact = size // samples in lengths
            yield value.unflatten(axis, (samples, -1)), axis, is_exact
            yield value.unflatten(axis, (-1, samples)), axis + 1, is_exact


def _mixes_tokens(node: Node) -> bool:
    if node.name in ("layer_norm", "rms_norm") or node.name in PRODUCTS:
        return node.name in PRODUCTS and not node.uses_weight
    if node.name.startswith("conv") and len(node.operand_shapes) > 1:
        return math.prod(node.operand_shapes[1][2:]) > 1
    return node.name in ATTENTION or bool(_MIXES_TOKENS.fullmatch(node.name))


def _ends_weights(node: Node) -> bool:
    return node.name == "softmax" or node.name in PRODUCTS or node.uses_weight


def _keys_of(node: Node) -> int | None:
    if node.name == SDPA:
        return node.operand_shapes[1][-2]
    return node.shape[-1] if node.name == "softmax" else None


def _mask_of(node: Node, states: dict[Node, State]) -> tuple[Node | None, Node | None]:
    """The operation that applies the mask, if the call does not, and the one that makes it."""
    masking, operands = None, node.parents[3:4] if node.name in (SDPA, LIBRARY_ATTENTION) else []
    if node.name == "softmax":
        for each in node.ancestors(
            lambda earlier: earlier.name in PRODUCTS or earlier.shape != node.shape
        ):
            others = [
                (parent, shape)
                for parent, shape in zip(each.parents, each.operand_shapes)
                if len(shape) > 1 and (parent is None or states[parent] == "unchanged")
            ]
            if (
                each.name in _MASKING | {"baddbmm"}
                and others
                and states[each] != "unchanged"
                and not each.uses_weight
            ):
                masking, operands = each, [others[0][0]]
                break
    mask = next(iter(operands), None)
    if mask is None:
        return masking, None
    # The line that decides which cells are hidden, and not one that only reshapes them.
    made = list(mask.ancestors(lambda each: each.uses_weight))
    deciding = [each for each in made if each.name in _DECIDING]
    if not deciding and any(each.uses_weight for each in made):  # a learned bias
        return None, None
    return masking, max(
        deciding, key=lambda each: (each.name in ("tril", "triu"), each.index), default=mask
    )


_DECIDING = {"tril", "triu", "le", "lt", "ge", "gt", "eq", "ne", "and", "or", "invert", "repeat"}
