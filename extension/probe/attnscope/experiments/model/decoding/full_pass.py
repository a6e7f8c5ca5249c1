"""The arguments of one pass over all the tokens that several calls were given."""

from __future__ import annotations

import math
import re

import torch
from torch import Tensor
from torch.nn.functional import pad

from attnscope import torch_api
from attnscope.experiments.model.intent.documents import POSITION_IDS
from attnscope.experiments.model.observed.alignment import counts_upwards, token_streams
from attnscope.experiments.model.observed.forward_pass import ForwardPass, are_equal
from attnscope.experiments.model.rerun.rerun import Arguments, Unsupported

_START = re.compile(r"pos|start|offset|past|step|index")


def token_counts(calls: list[ForwardPass]) -> list[int]:
    """How many tokens each call looked up."""
    shapes = [_tokens_of(each).shape for each in calls]
    axis = _position_axis(shapes)
    return [shape[axis] for shape in shapes]


def _tokens_of(forward: ForwardPass) -> Tensor:
    streams = token_streams(forward)
    if not streams:
        raise Unsupported("no-inputs")
    # A single token may equal its position, so one that is an argument is preferred.
    given = [
        each
        for each in streams
        if each.name in forward.input_values and not POSITION_IDS.search(each.name)
    ]
    return (given or streams[:1])[-1].values


def _position_axis(shapes: list[torch.Size]) -> int:
    if len(set(map(len, shapes))) > 1:
        raise Unsupported("arguments")
    differing = _differing_axes(shapes)
    if len(differing) > 1:
        raise Unsupported("arguments")
    if differing:
        return differing[0]
    if len(shapes[0]) < 2:
        raise Unsupported("arguments")
    return 1


def _differing_axes(shapes: list[torch.Size]) -> list[int]:
    return [axis for axis, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1]


def require_empty_cache(calls: list[ForwardPass]) -> None:
    """The first call that was seen may be a step, whose prompt went through another function."""
    first, second, count = calls[0], calls[1], token_counts(calls)[0]
    pairs = zip(first.attention, second.attention)
    has_earlier_keys = any(count < old.keys < new.keys for old, new in pairs)
    if has_earlier_keys or (count == 1 and any(_starts_of(first))):
        raise Unsupported("no-prompt")
    # A memory of earlier chunks is often cut to a length, on purpose.
    total, keys = count + token_counts(calls)[1], [each.keys for each in second.attention]
    if (
        total > count + 1
        and keys
        and max(keys) < total
        and not _is_cumulative([_tokens_of(first), _tokens_of(second)], -1)
    ):
        raise Unsupported("edited-cache")


def goes_back_in_fixed_cache(calls: list[ForwardPass]) -> bool:
    """A step at the position of an earlier step replaces it, as when candidates are scored."""
    earlier, latest = calls[-2:]
    keys = [[each.keys for each in call.attention] for call in (earlier, latest)]
    starts = [_starts_of(each) for each in (earlier, latest)]
    return len(calls) > 2 and keys[0] == keys[1] and any(new <= old for old, new in zip(*starts))


def _starts_of(forward: ForwardPass) -> list[int]:
    positions = (each for name, each in forward.input_values.items() if POSITION_IDS.search(name))
    numbers = (each for name, each in forward.numbers.items() if _START.search(name))
    return [*numbers, *(int(each.min()) for each in positions)]


def full_arguments(calls: list[ForwardPass]) -> Arguments:
    """Those of the first call, extended. Positions go on from the first call's, by one."""
    first, counts = calls[0], token_counts(calls)
    tokens = [_tokens_of(each) for each in calls]
    axis = _position_axis([each.shape for each in tokens])
    total = counts[-1] if _is_cumulative(tokens, axis) else sum(counts)
    joined = {}
    for name, start in first.input_values.items():
        values = [each.input_values[name] for each in calls if name in each.input_values]
        is_tokens = len(values) == len(calls) and all(map(are_equal, values, tokens))
        if start.ndim == 0 or any(name in each.cache_arguments for each in calls):
            continue
        if is_tokens:
            whole = values[-1] if total == counts[-1] else torch.cat(values, axis)
        elif _is_positions(name, start, counts[0]):
            more = torch.arange(1, total - counts[0] + 1, device=start.device, dtype=start.dtype)
            whole = torch.cat([start, start[..., -1:] + more], -1)
        elif len(values) == len(calls):
            whole = _join(name, values, counts, total)
        elif start.is_floating_point() and "mask" not in name:
            continue
        elif start.ndim == 2 and start.size(1) == counts[0] and name == "attention_mask":
            whole = pad(start, (0, total - counts[0]), value=1)
        elif counts[0] in start.shape[1:]:
            raise Unsupported("arguments")
        else:
            continue
        if whole is not start:
            joined[id(first.call.inputs[name])] = whole
    return _replaced(first, joined)


def _replaced(first: ForwardPass, joined: dict[int, Tensor]) -> Arguments:
    """Containers that hold none of them stay the same objects, as a cache must."""
    used = set()

    def swap(leaf: object) -> object:
        if id(leaf) in joined:
            used.add(id(leaf))
        return joined.get(id(leaf), leaf)

    def replace(value: object) -> object:
        before = len(used)
        is_plain_container = type(value) in (dict, list, tuple)
        swapped = torch_api.tree_map(swap, value) if is_plain_container else swap(value)
        return swapped if len(used) > before or not is_plain_container else value

    args = tuple(map(replace, first.call.args))
    kwargs = {name: replace(value) for name, value in first.call.kwargs.items()}
    if not joined or used != set(joined):
        raise Unsupported("arguments")
    return args, kwargs


def _is_positions(name: str, start: Tensor, count: int) -> bool:
    is_named = POSITION_IDS.search(name) is not None and not start.is_floating_point()
    return start.size(-1) == count and (is_named or counts_upwards(start))


def _is_cumulative(values: list[Tensor], axis: int) -> bool:
    return all(
        later.size(axis) > earlier.size(axis)
        and are_equal(later.narrow(axis, 0, earlier.size(axis)), earlier)
        for earlier, later in zip(values, values[1:])
    )


def _join(name: str, values: list[Tensor], counts: list[int], total: int) -> Tensor:
    if len({each.ndim for each in values}) > 1:
        raise Unsupported("arguments")
    start, last = values[0], values[-1]
    is_mask = "mask" in name and start.ndim > 1 and [each.size(-2) for each in values] == counts
    if is_mask and (start.ndim > 2 or len(set(counts)) > 1) and total != counts[-1]:
        return torch.cat([_widened(each, last.size(-1), start) for each in values], -2)
    per_token = [
        axis for axis in range(start.ndim) if [each.size(axis) for each in values] == counts
    ]
    differing = _differing_axes([each.shape for each in values])
    if not differing and all(are_equal(each, start) for each in values):
        return start
    if per_token and total != counts[-1] and differing in ([], per_token[-1:]):
        return torch.cat(values, per_token[-1])
    if all(last.size(axis) == total for axis in differing):
        return last
    raise Unsupported("arguments")


def _widened(mask: Tensor, keys: int, first: Tensor) -> Tensor:
    """A boolean mask may mark the visible keys or the hidden ones. A query sees its own key."""
    if mask.is_floating_point():
        return pad(mask, (0, keys - mask.size(-1)), value=-math.inf)
    visible = first[(0,) * (first.ndim - 2)].diagonal()[-1]
    return pad(mask, (0, keys - mask.size(-1)), value=int(not visible))
