"""Runs a kernel on the same values in other layouts, and with repaired offsets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.finite_differences import compare_with_finite_differences
from attnscope.experiments.kernel.kernel import Kernel, copy_with_storage
from attnscope.experiments.kernel.offsets import Offsets
from attnscope.experiments.trials import attempt
from attnscope.tensors.access import in_float64

# Another layout changes the order of sums, and so the last digits.
_LEAST_DIFFERENCE = 1e-3


def _difference(values: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    ours, theirs = (torch.cat([in_float64(t).flatten() for t in each]) for each in (values, right))
    difference = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-300))
    return difference if math.isfinite(difference) else 1.0


def _finiteness(tensors: Sequence[Tensor]) -> Json:
    return {} if all(each.isfinite().all() for each in tensors) else {"nonfinite": True}


def _differs(kernel: Kernel, difference: float) -> bool:
    return difference > max(_LEAST_DIFFERENCE, 8 * kernel.epsilon)


def inputs_trial(kernel: Kernel, real: Tensor | None) -> Json | None:
    """None unless contiguous inputs change the forward pass. No `real` output means it raised."""
    strided = kernel.strided_arguments
    if not strided:
        return None
    right = kernel.with_contiguous(strided).run()

    def is_wrong_if_strided(names: Sequence[str]) -> bool:
        others = [name for name in strided if name not in names]
        try:
            out = kernel.with_contiguous(others).run_exactly()
        except Exception:
            return True
        return _differs(kernel, _difference([out], [right]))

    difference = None if real is None else _difference([real], [right])
    is_same = difference is not None and not _differs(kernel, difference)
    if is_same or not is_wrong_if_strided(strided) or is_wrong_if_strided([]):
        return None
    culprits = [name for name in strided if is_wrong_if_strided([name])] or strided
    return present(
        {
            "change": "contiguous-inputs",
            "tensors": kernel.roles_of(culprits),
            "difference": difference,
        }
    )


def trials_after_raise(kernel: Kernel, offsets: dict[str, Offsets]) -> list[Json]:
    """For a forward pass that raised."""
    trials = []
    if repaired := _with_repaired_offsets(kernel, offsets):
        trials.append(attempt("mended-offsets", lambda: _finiteness([repaired.run()])))
    with suppress(Exception):  # it raises on contiguous inputs too
        trials += filter(None, [inputs_trial(kernel, None)])
    return trials


class BackwardTrials:
    """One trial changes nothing, to show that the fault comes again in a fresh call."""

    def __init__(self, kernel: Kernel, axes: AxisOrder, incoming: Tensor) -> None:
        self._kernel, self._axes, self._incoming = kernel, axes, incoming
        self._unchanged: list[Tensor] | None = None

    def run(self, offsets: dict[str, Offsets], out_strides: Sequence[int] | None) -> list[Json]:
        """Layouts are tried only if `out_strides` are given."""
        changes = list(self._other_layouts(out_strides)) if out_strides else []
        if repaired := _with_repaired_offsets(self._kernel, offsets):
            changes.append(("mended-offsets", repaired, self._incoming))
        if not changes:
            return []
        unchanged = attempt("none", self._repeat)
        trials = [attempt(name, partial(self._try, kernel, sent)) for name, kernel, sent in changes]
        # The first exception may have been transient, as when memory was short.
        return [*trials, attempt("none", self._repeat) if "raised" in unchanged else unchanged]

    def _other_layouts(self, out_strides: Sequence[int]) -> Iterator[tuple[str, Kernel, Tensor]]:
        kernel, incoming = self._kernel, self._incoming
        dense = incoming.contiguous()
        if dense is not incoming:
            yield "contiguous-gradient", kernel, dense
        like_output = torch.empty_strided(
            incoming.shape, out_strides, dtype=incoming.dtype, device=incoming.device
        )
        if not like_output.is_contiguous() and like_output.stride() != incoming.stride():
            yield "gradient-like-output", kernel, like_output.copy_(incoming)
        if kernel.strided_arguments:
            yield "all-contiguous", kernel.with_contiguous(kernel.strided_arguments), dense

    def _repeat(self) -> Json:
        self._unchanged = list(self._kernel.gradients(copy_with_storage(self._incoming)).values())
        return _finiteness([*self._unchanged, self._kernel.run_exactly()])

    def _try(self, kernel: Kernel, incoming: Tensor) -> Json:
        gradients = kernel.gradients(copy_with_storage(incoming))
        if nonfinite := _finiteness([*gradients.values(), kernel.run_exactly()]):
            return nonfinite
        difference = self._unchanged and _difference(self._unchanged, list(gradients.values()))
        if difference is not None and not _differs(kernel, float(difference or 0)):
            return {}
        axes = self._axes
        arranged = {f"d{role}": axes.arrange(each) for role, each in gradients.items()}
        arranged["gradOut"] = axes.arrange_out(kernel.out_shape(axes), incoming)
        with torch.no_grad():
            errors = compare_with_finite_differences(kernel, axes, arranged)
        strided = self._kernel.strided_arguments if not kernel.strided_arguments else []
        tensors = kernel.roles_of(strided) or None
        return present({"difference": difference, "slopes": errors, "tensors": tensors})


def _with_repaired_offsets(kernel: Kernel, offsets: dict[str, Offsets]) -> Kernel | None:
    """Adds sequences for the rows that none covers, and raises max_seqlen to the longest."""
    repaired: dict[str, Any] = {}
    counts = set()
    for each in offsets.values():
        starts, sizes, rows = (each.packing[key] for key in ("starts", "sizes", "bufferSize"))
        end = starts[-1] + sizes[-1]
        bounds = [0] * (starts[0] > 0) + [*starts, end] + [rows] * (end < rows)
        counts.add(len(bounds))
        given = kernel.named[each.argument]
        repaired[each.argument] = given.new_tensor(bounds) if isinstance(given, Tensor) else bounds
        if each.longest_argument:
            longest = max(after - before for before, after in zip(bounds, bounds[1:]))
            limit = kernel.named[each.longest_argument]
            longest = max(longest, int(limit))
            repaired[each.longest_argument] = (
                limit.new_tensor(longest) if isinstance(limit, Tensor) else longest
            )
    is_repairable = len(counts) == 1 and any(each.condition for each in offsets.values())
    return kernel.with_arguments(repaired) if is_repairable else None
