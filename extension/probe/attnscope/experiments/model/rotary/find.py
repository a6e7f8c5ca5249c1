"""Measures whether rotary scores depend on relative position alone, and tell positions apart."""

from __future__ import annotations

from contextlib import suppress

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.experiments.model.intent.documents import POSITION_IDS
from attnscope.experiments.model.observed.comments import Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass
from attnscope.experiments.model.rerun.rerun import Rerun, Unsupported
from attnscope.experiments.model.rerun.trace import Node
from attnscope.experiments.model.rotary.far import FarPositions
from attnscope.experiments.model.rotary.scores import RotaryScores, Rotated

# Edges, padding and the ends of an image's rows are fewer than this share of the positions.
_MOST_EXCEPTIONS = 0.25
_FIRST_POSITIONS = 16
_LEAST_LIMIT = 0.02
# Angles of up to a million radians are rounded by less than this, in float32.
_UNEVEN = 0.1
_ROUNDINGS = 16
_HALF = (torch.float16, torch.bfloat16)


def test_rotary(
    forward: ForwardPass, rerun: Rerun, comments: Comments, real: Tensor | None
) -> Json | None:
    """`real` is given for sequences of ids, and is false at padding. None: there is no rotation."""
    scores = RotaryScores(rerun.call)
    rerun.run(scores)
    if not scores.found:
        return None
    limit = max(_LEAST_LIMIT, _ROUNDINGS * rerun.rounding)
    change = max(_spread(each.own) for each in scores.found)
    facts = {"change": change, "limit": limit, "length": scores.found[0].own.size(-1)}
    for each in scores.found:
        if _spread(each.own) > limit:
            return {
                **facts,
                **_describe("one-sided" if each.is_one_sided else "not-relative", each),
            }
    for each in scores.found:
        if fault := _fault_between_neighbours(
            each, each, _pairs_that_count(forward, each, real), real is not None
        ):
            return {**facts, **fault}
    far = FarPositions(rerun.call, scores.found[0], comments)
    if far.moves:
        with suppress(Unsupported, RuntimeError, IndexError, ValueError):
            moved = RotaryScores(rerun.call)
            rerun.run(moved, far)
            for near, each in zip(scores.found, moved.found):
                facts["length"] = far.length
                if fault := _fault_between_neighbours(
                    near, each, _pairs_that_count(forward, each, real), False
                ):
                    return {**facts, **fault}
    return facts


def _deviations(scores: Tensor) -> Tensor:
    """(samples, positions): from the median over positions, as a root mean square over heads."""
    return (scores - scores.median(-1, keepdim=True).values).square().mean(1).sqrt()


def _spread(scores: Tensor) -> float:
    return float(_deviations(scores).nan_to_num(0, 0).quantile(1 - _MOST_EXCEPTIONS, dim=-1).min())


def _pairs_that_count(forward: ForwardPass, rotated: Rotated, real: Tensor | None) -> Tensor:
    """(samples, positions - 1): neighbours that the script means to be one position apart."""
    count = rotated.previous.size(-1)
    counted = torch.ones(1, count, dtype=torch.bool, device="cpu")
    if real is not None and real.size(-1) == count + 1:
        counted = real[:, 1:] & real[:, :-1]
    for name, values in forward.input_values.items():
        if POSITION_IDS.search(name) and values.shape[-1:] == (count + 1,) and values.ndim <= 2:
            steps = values.cpu().reshape(-1, count + 1).diff()
            if len(steps) in (1, len(counted)) or len(counted) == 1:
                counted = counted & ((steps == 1) | (steps == 0).all())
    samples = rotated.previous.size(0)
    return (
        counted.expand(samples, -1)
        if len(counted) in (1, samples)
        else counted.all(0).expand(samples, -1)
    )


def _fault_between_neighbours(
    near: Rotated, rotated: Rotated, counted: Tensor, is_text: bool
) -> Json | None:
    """The tokens of a frame may share a position, so outside text only a late fault counts."""
    start = slice(_FIRST_POSITIONS)
    is_same = (rotated.previous == rotated.own[..., 1:]).all(1) & (
        rotated.first[..., 1:] == rotated.first[..., :-1]
    ).all(1)
    is_same_at_start = (near.previous == near.own[..., 1:]).all(1)[:, start] & counted[:, start]
    share = _share(is_same, counted)
    if share > _MOST_EXCEPTIONS and (is_text or share == 1 or not is_same_at_start.any()):
        is_moved_by_nothing = near is rotated and share == 1
        fault = "no-positions" if is_moved_by_nothing else "collision"
        return {**_describe(fault, rotated), "change": share, "limit": _MOST_EXCEPTIONS}
    expected = near.previous[..., start]
    is_even_at_start = (
        bool((_deviations(expected)[counted[:, start]] < _UNEVEN / 4).all())
        and counted[:, start].sum(1).max() > 2
    )
    share = _share(_deviations(rotated.previous) > _UNEVEN, counted)
    if is_even_at_start and share > _MOST_EXCEPTIONS and _rounded_in(rotated):
        return {**_describe("uneven", rotated), "change": share, "limit": _MOST_EXCEPTIONS}
    return None


def _share(flags: Tensor, counted: Tensor) -> float:
    return int((flags & counted).sum()) / max(1, int(counted.sum()))


def _rounded_in(rotated: Rotated) -> Node | None:
    """The first operation that holds positions or angles in half precision."""
    count = rotated.own.size(-1)
    sines = (
        each
        for table in rotated.tables
        for each in table.ancestors()
        if each.name in ("cos", "sin", "polar")
    )
    angles = {
        each
        for sine in sines
        for each in sine.ancestors()
        if each.dtype in _HALF and count in each.shape
    }
    return min(angles, key=lambda each: each.index, default=None)


def _describe(fault: str, rotated: Rotated) -> Json:
    rounded = _rounded_in(rotated) if fault in ("collision", "uneven") else None
    made = {each for table in rotated.tables for each in table.ancestors()}
    steps = sorted(
        (each for each in made if each.name in _SHAPES_TABLES), key=lambda each: each.index
    )
    return present(
        {
            "fault": fault,
            "attention": rotated.attention.describe(),
            "rotations": _by_line(rotated.rotations),
            "exchanges": _by_line(rotated.exchanges),
            "lacksSign": (fault == "not-relative" and rotated.lacks_sign) or None,
            "rounding": rounded
            and {**rounded.describe(), "dtype": str(rounded.dtype).removeprefix("torch.")},
            "tables": _by_line(steps),
        }
    )


def _by_line(nodes: list[Node]) -> list[Json]:
    return list({each.place[1:]: each.describe() for each in nodes}.values())[:4]


_SHAPES_TABLES = {
    "cat",
    "repeat",
    "repeat_interleave",
    "stack",
    "tile",
    "arange",
    "floordiv",
    "floor_divide",
    "zeros_like",
    "clamp",
}
