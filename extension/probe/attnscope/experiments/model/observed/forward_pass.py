"""Watches the operations of the script's own forward pass, and of its loss."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from attnscope.attention_call import AttentionCall
from attnscope.base.locations import Line
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.observed.predictions import Candidates, Prediction, is_loss
from attnscope.tensors.access import is_plain, storage_id
from attnscope.tensors.dtensor import local_part
from attnscope.tracing.operation import Operation

_MOST_KEPT = 48
_HIDING = -1e4
# What a script may do to a cache between two calls, without changing the tokens that it holds.
_COPIES = {"cat", "stack", "clone", "to", "contiguous", "detach"}


class Stream(NamedTuple):
    """An input with a value for each token: ids that are looked up, or a float argument."""

    name: str
    values: Tensor
    # The argument itself, for floats.
    argument: Tensor | None = None
    vocabulary: int = 0
    padding_id: int | None = None


class Seen(NamedTuple):
    """A tensor that may show the script's intent. `name` is an argument's, or None."""

    values: Tensor
    name: str | None
    line: Line | None


class Attention(NamedTuple):
    queries: int
    keys: int
    direction: Literal["causal", "reversed"] | None
    is_masked: bool
    line: Line | None


class _Content(NamedTuple):
    """What a storage holds."""

    kind: Literal["input", "computed", "prediction", "edited"]
    # The number of the forward pass whose inputs it comes from.
    number: int


class Contents:
    """Which storages hold the inputs of a forward pass, or what was computed from them."""

    def __init__(self) -> None:
        self._by_storage: weakref.WeakKeyDictionary[Any, _Content] = weakref.WeakKeyDictionary()

    def of(self, tensor: Tensor) -> _Content | None:
        return self._by_storage.get(tensor.untyped_storage())

    def set(self, tensor: Tensor, content: _Content) -> None:
        self._by_storage[tensor.untyped_storage()] = content


def lookup_in(op: Operation) -> tuple[Tensor, int] | None:
    """The ids and the size of the vocabulary, if the operation turns ids into vectors."""
    first, second = op.argument(0), op.argument(1, "weight", "num_classes")
    if op.name == "embedding" and isinstance(second, Tensor):
        return first, second.size(0)
    if op.name == "one_hot" and isinstance(second, int):
        return first, second
    is_index = isinstance(second, Tensor) and second.dtype in (torch.int32, torch.int64)
    if op.name == "getitem" and isinstance(first, nn.Parameter) and is_index:
        return second, first.size(0)
    return None


def results_of(op: Operation, returned: Any) -> Iterator[Tensor]:
    listed = returned if isinstance(returned, (tuple, list)) else [returned]
    return filter(is_plain, [op.args[0]] if op.name == "setitem" else listed)


class ForwardPass:
    def __init__(self, call: Invocation, number: int, step: int, contents: Contents) -> None:
        self.call, self.number, self.step, self._contents = call, number, step, contents
        self.streams: list[Stream] = []
        # Masks and integers: arguments, and what the model derives from them.
        self.discrete: list[Seen] = []
        # What the loss combines the predictions with.
        self.targets: list[Seen] = []
        self.attention: list[Attention] = []
        self.attention_modules: dict[nn.Module, Line | None] = {}
        self.predictions: list[Prediction] = []
        self.loss_line: Line | None = None
        self.has_compiled_kernel = False
        self.reads_cache = self.reads_edited_cache = self.is_random = False
        self.seconds, self.awaits_backward = 0.0, False
        named = {**dict(zip(call.parameter_names, call.args)), **call.kwargs}
        self.numbers = {name: each for name, each in named.items() if type(each) is int}
        self.cache_arguments: set[str] = set()
        self.input_values: dict[str, Tensor] = {}
        self._candidates = Candidates()
        for name, tensor in call.inputs.items():
            self._note_input(name, tensor)

    def _note_input(self, name: str, tensor: Tensor) -> None:
        content = self._contents.of(tensor)
        if tensor.is_floating_point() and content and self._is_cache(content):
            self.cache_arguments.add(name)
            return
        self._contents.set(tensor, _Content("input", self.number))
        values = self.input_values[name] = tensor.detach().clone()
        seen = Seen(values, name, self.call.line)
        self.targets.append(seen)
        if not tensor.is_floating_point() or "mask" in name.lower():
            self.discrete.append(seen)
        elif tensor.ndim > 1 and tensor.numel() > 0 and _are_features(values):
            self.streams.append(Stream(name, values, argument=tensor))

    def _is_cache(self, content: _Content) -> bool:
        return content.number == self.number - 1 and content.kind in ("computed", "edited")

    def note_inside(self, op: Operation, returned: Any) -> None:
        self._candidates.note(op, returned)
        if is_loss(op):
            self._note_loss(op)
        contents = [(each, self._contents.of(each)) for each in op.tensors]
        for tensor, content in contents:
            if content and self._is_cache(content) and tensor.is_floating_point():
                self.reads_cache = True
                self.reads_edited_cache |= content.kind == "edited"
        if op.is_factory or not any(each and each.number == self.number for _, each in contents):
            return
        if lookup := lookup_in(op):
            self._note_lookup(op, *lookup)
        operands = {storage_id(each) for each in op.tensors}
        for result in results_of(op, returned):
            if op.may_write or storage_id(result) not in operands:
                self._contents.set(result, _Content("computed", self.number))
                if not result.is_floating_point() and self._may_be_per_token(result):
                    self.discrete.append(Seen(result.clone(), None, op.line))

    def note_on_subclass(self, op: Operation, *, is_inside: bool) -> None:
        """For an operation on a DTensor, say. Only this rank's plain tensors are read."""
        if is_inside and (lookup := lookup_in(op)) and is_plain(ids := local_part(lookup[0])):
            self._note_lookup(op, ids, lookup[1])
        elif is_loss(op):
            self._note_loss(op)

    def _may_be_per_token(self, tensor: Tensor) -> bool:
        long_axes = sum(size > 1 for size in tensor.shape)
        is_small = tensor.numel() <= max(
            (each.numel() for each in self.input_values.values()), default=0
        )
        return (
            0 < long_axes <= 2
            and is_small
            and len(self.discrete) < _MOST_KEPT
            and not tensor.is_complex()
        )

    def _note_lookup(self, op: Operation, ids: Tensor, vocabulary: int) -> None:
        if not self._contents.of(ids) or ids.ndim == 0 or len(self.streams) >= _MOST_KEPT:
            return
        if vocabulary < 2 or any(are_equal(ids, each.values) for each in self.streams):
            return
        names = (name for name, each in self.input_values.items() if are_equal(ids, each))
        padding_id = op.argument(2, "padding_idx") if op.name == "embedding" else None
        stream = Stream(next(names, "the token ids"), ids.clone(), None, vocabulary, padding_id)
        self.streams.append(stream)

    def _note_loss(self, op: Operation) -> None:
        if is_loss(op):
            self.loss_line = op.line
        for tensor in filter(is_plain, op.tensors):
            is_given = not tensor.requires_grad and not isinstance(tensor, nn.Parameter)
            if is_given and tensor.numel() > 2 and len(self.targets) < _MOST_KEPT:
                self.targets.append(Seen(tensor.clone(), None, op.line))

    def note_attention(
        self, call: AttentionCall, line: Line | None, module: nn.Module | None
    ) -> None:
        if module is not None:
            self.attention_modules[module] = line
        self.has_compiled_kernel |= call.traits.has_measured_mask
        views = {
            role: arrange(source.tensor)
            for source in call.sources
            for role, arrange in source.views.items()
            if is_plain(source.tensor)
        }
        if "q" in views and "k" in views:
            queries, keys = views["q"].size(-2), views["k"].size(-2)
            mask = views.get("mask") if call.mask is None else call.mask
            direction = "causal" if call.causal else _direction_of(mask)
            self.attention.append(Attention(queries, keys, direction, _hides_any(mask), line))

    def note_returned(self, returned: object) -> Tensor | None:
        """Returns the tensor that the caller most likely reads."""
        self.is_random = self.call.random.has_moved
        found = self._candidates.with_returned(returned)
        self.predictions = [Prediction(source, tensor) for source, tensor in found.items()]
        if self.output is None:
            return None
        output = found[self.output.source]
        self.awaits_backward = output.requires_grad
        self._contents.set(output, _Content("prediction", self.number))
        return output

    @property
    def output(self) -> Prediction | None:
        return min(self.predictions, key=lambda each: each.source.rank != 1, default=None)

    def note_outside(self, op: Operation, returned: Any) -> bool:
        """For operations after the call. Returns whether this one reads the output."""
        if any(each.requires_grad for each in op.tensors):
            self._note_loss(op)
        contents = (self._contents.of(each) for each in op.tensors if each.is_floating_point())
        kinds = {each.kind for each in contents if each and each.number == self.number}
        if kinds & {"computed", "edited"}:
            kind = "computed" if op.name in _COPIES and "edited" not in kinds else "edited"
            for result in results_of(op, returned):
                self._contents.set(result, _Content(kind, self.number))  # type: ignore[arg-type]
        if "prediction" in kinds and self.output is not None:
            self.output.is_last_read |= _takes_last_position(op)
        return "prediction" in kinds

    def release(self) -> None:
        for prediction in self.predictions:
            prediction.release()


def are_equal(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.equal(one, other.to(one.device, one.dtype))


def _are_features(values: Tensor) -> bool:
    """Not a float mask, whose values are 0 and 1 or hide a key."""
    return bool(values.min() > _HIDING and ((values != 0) & (values != 1)).any())


def _hides_any(mask: Tensor | None) -> bool:
    return mask is not None and not bool(
        (mask if mask.dtype == torch.bool else mask > _HIDING).all()
    )


def _direction_of(mask: Tensor | None) -> Literal["causal", "reversed"] | None:
    if mask is None or mask.ndim < 2 or mask.size(-1) != mask.size(-2) or mask.size(-1) < 3:
        return None
    first = mask[(0,) * (mask.ndim - 2)]
    visible = first if first.dtype == torch.bool else first > _HIDING * 0.99
    sees_earlier, sees_later = bool(visible.tril(-1).any()), bool(visible.triu(1).any())
    return None if sees_earlier == sees_later else "causal" if sees_earlier else "reversed"


def _takes_last_position(op: Operation) -> bool:
    index = op.argument(1)
    if op.name != "getitem" or not isinstance(index, tuple) or op.tensors[0].ndim != 3:
        return False
    if len(index) < 2 or len(op.tensors) > 1 or not isinstance(index[0], (slice, type(...))):
        return False
    is_second_axis = isinstance(index[0], slice) or len(index) == 3
    return (
        is_second_axis and isinstance(index[1], (int, slice)) and index[1] in (-1, slice(-1, None))
    )
