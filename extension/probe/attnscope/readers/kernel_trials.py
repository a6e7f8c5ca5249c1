"""Runs a kernel on the same values in other layouts, and with mended offsets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope.log import Json, present
from attnscope.readers.kernel_box import KernelBox, replica
from attnscope.readers.kernel_layout import Layout
from attnscope.readers.kernel_offsets import Offsets
from attnscope.readers.kernel_slopes import measure_slopes
from attnscope.trials import attempt

# Another layout changes the order of sums, and so the last digits.
_LEAST_DIFFERENCE = 1e-3


def _difference(values: Sequence[Tensor], right: Sequence[Tensor]) -> float:
    ours, theirs = (torch.cat([t.double().flatten() for t in each]) for each in (values, right))
    difference = float((ours - theirs).norm() / theirs.norm().clamp(min=1e-300))
    return difference if math.isfinite(difference) else 1.0


def _finiteness(tensors: Sequence[Tensor]) -> Json:
    return {} if all(each.isfinite().all() for each in tensors) else {"nonfinite": True}


def _differs(box: KernelBox, difference: float) -> bool:
    return difference > max(_LEAST_DIFFERENCE, 8 * box.epsilon)


def inputs_trial(box: KernelBox, real: Tensor | None) -> Json | None:
    """None unless contiguous inputs change the forward pass. No `real` output means it raised."""
    strided = box.strided_arguments
    if not strided:
        return None
    right = box.with_contiguous(strided).run()

    def is_spoiled_by(names: Sequence[str]) -> bool:
        others = [name for name in strided if name not in names]
        try:
            out = box.with_contiguous(others).run_exactly()
        except Exception:
            return True
        return _differs(box, _difference([out], [right]))

    difference = None if real is None else _difference([real], [right])
    is_same = difference is not None and not _differs(box, difference)
    if is_same or not is_spoiled_by(strided) or is_spoiled_by([]):
        return None
    culprits = [name for name in strided if is_spoiled_by([name])] or strided
    return present(
        {"change": "contiguous-inputs", "tensors": box.roles_of(culprits), "difference": difference}
    )


def trials_after_raise(box: KernelBox, offsets: dict[str, Offsets]) -> list[Json]:
    """For a forward pass that raised."""
    trials = []
    if mended := _with_mended_offsets(box, offsets):
        trials.append(attempt("mended-offsets", lambda: _finiteness([mended.run()])))
    with suppress(Exception):  # it raises on contiguous inputs too
        trials += filter(None, [inputs_trial(box, None)])
    return trials


class BackwardTrials:
    """One trial changes nothing, to show that the fault comes again in a fresh call."""

    def __init__(self, box: KernelBox, layout: Layout, incoming: Tensor) -> None:
        self._box, self._layout, self._incoming = box, layout, incoming
        self._unchanged: list[Tensor] | None = None

    def run(self, offsets: dict[str, Offsets], out_strides: Sequence[int] | None) -> list[Json]:
        """Layouts are tried only if `out_strides` are given."""
        changes = list(self._other_layouts(out_strides)) if out_strides else []
        if mended := _with_mended_offsets(self._box, offsets):
            changes.append(("mended-offsets", mended, self._incoming))
        if not changes:
            return []
        unchanged = attempt("none", self._repeat)
        trials = [attempt(name, partial(self._try, box, sent)) for name, box, sent in changes]
        # An exception may have gone by itself meanwhile, as when memory was short.
        return [*trials, attempt("none", self._repeat) if "raised" in unchanged else unchanged]

    def _other_layouts(self, out_strides: Sequence[int]) -> Iterator[tuple[str, KernelBox, Tensor]]:
        box, incoming = self._box, self._incoming
        dense = incoming.contiguous()
        if dense is not incoming:
            yield "contiguous-gradient", box, dense
        like_output = torch.empty_strided(
            incoming.shape, out_strides, dtype=incoming.dtype, device=incoming.device
        )
        if not like_output.is_contiguous() and like_output.stride() != incoming.stride():
            yield "gradient-like-output", box, like_output.copy_(incoming)
        if box.strided_arguments:
            yield "all-contiguous", box.with_contiguous(box.strided_arguments), dense

    def _repeat(self) -> Json:
        self._unchanged = list(self._box.gradients(replica(self._incoming)).values())
        return _finiteness([*self._unchanged, self._box.run_exactly()])

    def _try(self, box: KernelBox, incoming: Tensor) -> Json:
        gradients = box.gradients(replica(incoming))
        if nonfinite := _finiteness([*gradients.values(), box.run_exactly()]):
            return nonfinite
        difference = self._unchanged and _difference(self._unchanged, list(gradients.values()))
        if difference is not None and not _differs(box, float(difference or 0)):
            return {}
        layout = self._layout
        arranged = {f"d{role}": layout.arrange(each) for role, each in gradients.items()}
        arranged["gradOut"] = layout.arrange_out(layout.out_shape(box), incoming)
        with torch.no_grad():
            slopes = measure_slopes(box, layout, arranged)
        strided = self._box.strided_arguments if not box.strided_arguments else []
        tensors = box.roles_of(strided) or None
        return present({"difference": difference, "slopes": slopes, "tensors": tensors})


def _with_mended_offsets(box: KernelBox, offsets: dict[str, Offsets]) -> KernelBox | None:
    """The rows that no item covers become items, and max_seqlen becomes the longest's length."""
    mended: dict[str, Any] = {}
    counts = set()
    for each in offsets.values():
        starts, sizes, rows = (each.packing[key] for key in ("starts", "sizes", "bufferSize"))
        end = starts[-1] + sizes[-1]
        bounds = [0] * (starts[0] > 0) + [*starts, end] + [rows] * (end < rows)
        counts.add(len(bounds))
        given = box.named[each.argument]
        mended[each.argument] = given.new_tensor(bounds) if isinstance(given, Tensor) else bounds
        if each.longest_argument:
            longest = max(after - before for before, after in zip(bounds, bounds[1:]))
            limit = box.named[each.longest_argument]
            longest = max(longest, int(limit))
            mended[each.longest_argument] = (
                limit.new_tensor(longest) if isinstance(limit, Tensor) else longest
            )
    is_mendable = len(counts) == 1 and any(each.condition for each in offsets.values())
    return box.with_arguments(mended) if is_mendable else None
