"""Decides whether a sharded model's pass can be experimented on, and sets that up."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import Tensor

from attnscope.experiments.model.decoding.divergence import relative_error
from attnscope.experiments.model.observed.forward_pass import ForwardPass
from attnscope.experiments.model.rerun.rerun import Rerun, Unsupported
from attnscope.experiments.model.sharded.agreement import Agreements
from attnscope.experiments.model.sharded.gathered import (
    GatheredModel,
    describe_weights,
    reason_not_to_gather,
)
from attnscope.experiments.model.subject import ON_MODEL
from attnscope.experiments.runner import Runner
from attnscope.tensors.access import unobserved

# Sums that were split among the ranks round differently.
_LEAST_CHANGE, _ROUNDINGS = 1e-4, 8


class ShardedModel:
    def __init__(self, runner: Runner, agreements: Agreements) -> None:
        self._runner, self._agreements = runner, agreements
        self._has_repeated = False
        self._outputs: weakref.WeakKeyDictionary[ForwardPass, Tensor] = weakref.WeakKeyDictionary()

    def note_output(self, forward: ForwardPass, output: Tensor) -> None:
        with unobserved():
            if not (self._has_repeated or output.isnan().any()):
                self._outputs[forward] = output.detach().clone()

    @contextmanager
    def gathered(self, forward: ForwardPass) -> Iterator[GatheredModel]:
        """Raises Unsupported. A rank's own batch must not decide whether it enters."""
        call = forward.call
        if reason := reason_not_to_gather(call.model):
            raise Unsupported(reason)
        if not self._agreements.agree((forward.step, describe_weights(call.model))):
            raise Unsupported("no-agreement")
        whole = GatheredModel(call.model)
        call.unsharded = whole.in_place
        try:
            if (output := self._outputs.pop(forward, None)) is not None:
                self._require_repeat(forward, output)
            with whole.in_place():
                yield whole
        finally:
            call.unsharded = nullcontext

    def _require_repeat(self, forward: ForwardPass, output: Tensor) -> None:
        """The model's code may assume that it has only a part of the heads."""
        assert forward.output is not None
        rerun = Rerun(self._runner, forward.call, forward.output.source, lambda: None)

        def repeats() -> bool:
            again = rerun.run()
            change = relative_error(again, output) if again.shape == output.shape else None
            return change is not None and change <= max(_LEAST_CHANGE, _ROUNDINGS * rerun.rounding)

        outcome = self._runner.run(ON_MODEL, repeats, device=forward.call.device)
        if not outcome.value:
            raise Unsupported("gathered" if outcome.reason in (None, "raised") else outcome.reason)
        self._has_repeated = True
        self._outputs.clear()
