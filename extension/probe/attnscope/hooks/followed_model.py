"""Decides which of one model's passes get experiments, and which experiments they get."""

from __future__ import annotations

from torch import nn

from attnscope.experiments.model.observed.comments import PROPERTIES
from attnscope.experiments.model.observed.forward_pass import ForwardPass
from attnscope.experiments.model.rerun.rerun import Unsupported
from attnscope.experiments.model.sharded.agreement import Agreements
from attnscope.experiments.model.sharded.gathered import is_sharded
from attnscope.experiments.model.sharded.sharded_model import ShardedModel
from attnscope.experiments.model.subject import Subject
from attnscope.recording.steps import Steps
from attnscope.tensors.access import unobserved

# A later batch may be the first with padding, and generation may follow evaluation.
_MAX_TRAINING_PASSES = 8
_MAX_OTHER_PASSES = 400
# A projection that starts at zero hides every leak, until the optimizer has moved it.
_STEPS_FOR_ZERO_WEIGHTS = 2


class FollowedModel:
    def __init__(
        self, subject: Subject, steps: Steps, sharded: ShardedModel | None, agreements: Agreements
    ) -> None:
        self.subject, self.sharded = subject, sharded
        self._steps, self._first_step, self._agreements = steps, steps.current, agreements
        self.is_skipped = False
        self._has_zero_weights: bool | None = None
        self._passes_tested = 0
        self._postponed: list[ForwardPass] = []
        # By whether it was training.
        self.passes = {True: 0, False: 0}

    def takes_pass(self, is_training: bool) -> bool:
        if self.sharded and not is_training:  # one rank may evaluate longer than another
            self.subject.note_untested("sharded-inference", PROPERTIES)
            return False
        limit = _MAX_TRAINING_PASSES if is_training else _MAX_OTHER_PASSES
        return self.passes[is_training] < limit

    def skip(self, reason: str) -> None:
        self.is_skipped = True
        self.subject.skip_all(reason)
        if self.sharded:
            self._agreements.refuse()

    def test_without_loss(self, forward: ForwardPass) -> None:
        if self.sharded:
            self.subject.note_untested("sharded-inference", PROPERTIES)
        elif forward.output and (
            self._passes_tested < _MAX_TRAINING_PASSES or forward.output.is_last_read
        ):
            self._passes_tested += 1
            self.subject.test_pass(forward, [forward.output], is_main=not self._steps.has_optimizer)

    def test_after_backward(self, forward: ForwardPass, fills_gradients: bool) -> None:
        groups = [group for each in self._steps.weights.optimizers for group in each.param_groups]
        trained = {id(each) for group in groups for each in group["params"]} if groups else None
        if not self.sharded and is_sharded(forward.call.model):
            self.skip("weights")  # an outer module had gathered them
        elif not self.sharded:
            self._test_with_loss(forward, fills_gradients, trained)
        elif not self.is_skipped:
            try:
                with self.sharded.gathered(forward) as whole:
                    self._test_with_loss(
                        forward, fills_gradients, trained and whole.ids_for(trained)
                    )
            except Unsupported as reason:
                self.skip(str(reason))

    def _test_with_loss(
        self, forward: ForwardPass, fills_gradients: bool, trained: set[int] | None
    ) -> None:
        module, steps = forward.call.model, self._steps
        self.subject.stop_decoding()
        scored = [
            each
            for each in forward.predictions
            if each.gradient is not None and each.gradient.isfinite().all()
        ]
        if not scored or steps.saw_nonfinite:
            return
        if steps.weights.are_trained_as_flat_copies():
            self.subject.note_untested("master-weights", ["gradients"])
        elif fills_gradients and any(each.grad is not None for each in module.parameters()):
            self.subject.test_gradients(forward, scored[0], trained)

        forward.predictions = scored
        if self._has_zero_weights is None:
            self._has_zero_weights = _has_zero_weights(module)
        is_early = steps.current < self._first_step + _STEPS_FOR_ZERO_WEIGHTS
        if is_early and self._has_zero_weights and not self.sharded:
            self._postponed = [*self._postponed[:1], forward]
            self.passes[True] -= 1
        else:
            self._postponed.append(forward)
            self.test_postponed()

    def test_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        for forward in postponed:
            may_be_inert = bool(self._has_zero_weights) and _has_zero_weights(forward.call.model)
            self.subject.test_pass(
                forward, forward.predictions, is_main=True, may_be_inert=may_be_inert
            )


def _has_zero_weights(module: nn.Module) -> bool:
    """Biases start at zero too, but only gates and projections can hide a layer."""
    with unobserved():
        named = module.named_parameters()
        return any(
            each.requires_grad and "bias" not in name and not each.any() for name, each in named
        )
