"""The experiments on one model: each is made once, on the first pass that gives evidence for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from torch import Tensor, nn

from attnscope.base.fields import Json
from attnscope.base.locations import describe_line
from attnscope.experiments.model.budget import Budget
from attnscope.experiments.model.decoding.compare import Decoded, Decoding
from attnscope.experiments.model.decoding.full_pass import token_counts
from attnscope.experiments.model.gradient_flow import (
    test_gradient_flow,
    unregistered_attention,
    without_gradient,
)
from attnscope.experiments.model.intent.padding import find_padding
from attnscope.experiments.model.leaks.find import Leaks, Plan, Trained
from attnscope.experiments.model.observed.comments import PROPERTIES, Comments
from attnscope.experiments.model.observed.forward_pass import ForwardPass
from attnscope.experiments.model.observed.predictions import Prediction
from attnscope.experiments.model.rerun.rerun import Rerun, Unsupported
from attnscope.experiments.model.rotary.find import test_rotary
from attnscope.experiments.runner import Experiment, Runner
from attnscope.tracing.wrappers import class_name

ON_MODEL = Experiment("model", may_run_on_ranks=True)
_LEAKS = ("sample", "future", "padding", "document")
# After this many calls that read the cache. A fault may begin only when a window is full.
_DECODING_STEPS = (1, 4, 16, 64)
# These may not hold for the next batch.
_PASSING_REASONS = ("no-effect", "inert", "nonfinite", "restarted", "no-prompt")
_ATTEMPTS = 3

Write = Callable[..., None]


def _first_token_of(output: Tensor) -> Tensor:
    """Only the predictions for a prompt of one token are needed again, and they are small."""
    return (
        output.detach().clone() if output.ndim < 3 or output.size(1) == 1 else output.new_empty(0)
    )


class Subject:
    def __init__(self, model: nn.Module, runner: Runner, write: Write) -> None:
        self._runner, self._budget = runner, Budget(next(model.parameters()).is_cpu)
        self._write = partial(write, model=class_name(model))
        self._comments = Comments(model)
        # By property, and by whether the model was training.
        self._attempts: dict[tuple[str, bool | None], int] = {}
        self._faulty: set[str] = set()
        self._trained: Trained | None = None
        self._decoding: Decoding | None = None
        # By the names of its arguments, the most steps after which a way of decoding has held.
        self._steps_decoded: Counter[frozenset[str]] = Counter()
        for text, line in self._comments.unknown:
            self._write(
                property="comment", skipped="unknown", text=text, location=describe_line(line)
            )
        for name, line in self._comments.allowed.items():
            self._write(property=name, skipped="allowed", location=describe_line(line))

    def skip_all(self, reason: str) -> None:
        for name in PROPERTIES:
            if self._is_open(name):
                self._attempts[name, None] = _ATTEMPTS
                self._write(property=name, skipped=reason)

    def note_untested(self, reason: str, names: Iterable[str] = ("sample",)) -> None:
        """Of one pass. A later one may still be tested."""
        for name in names:
            self._write(property=name, skipped=reason)

    def _is_open(self, name: str, is_training: bool | None = None) -> bool:
        attempts = max(self._attempts.get((name, mode), 0) for mode in (None, is_training))
        return (
            attempts < _ATTEMPTS and name not in self._faulty and name not in self._comments.allowed
        )

    def _rerun(self, forward: ForwardPass, prediction: Prediction) -> Rerun:
        self._budget.seconds_per_pass = forward.seconds
        rerun = Rerun(self._runner, forward.call, prediction.source, self._budget.take_pass)
        rerun.needs_gradients = forward.has_compiled_kernel
        return rerun

    def _run(
        self,
        name: str,
        forward: ForwardPass,
        test: Callable[[], Json | None],
        mode: bool | None = None,
    ) -> Json | None:
        """Writes the outcome. `test` returns None if the model has no such part."""

        def attempt() -> Json | None:
            try:
                return test()
            except Unsupported as reason:
                return {"skipped": str(reason)}

        with self._budget.timed():
            outcome = self._runner.run(ON_MODEL, attempt, device=forward.call.device)
        facts: Json | None = (
            {"skipped": outcome.reason, "raised": outcome.error}
            if outcome.reason
            else outcome.value
        )
        may_pass = facts is not None and facts.get("skipped") in _PASSING_REASONS
        self._attempts[name, mode] = (
            self._attempts.get((name, mode), 0) + 1 if may_pass else _ATTEMPTS
        )
        if facts is not None:
            if facts.get("change", 0) > facts.get("limit", 0):
                self._faulty.add(name)
            where = {"step": forward.step, "location": describe_line(forward.call.line)}
            self._write(
                property=name,
                isTraining=forward.call.is_training,
                passes=self._budget.passes,
                **where,
                **facts,
            )
        return facts

    def test_pass(
        self,
        forward: ForwardPass,
        predictions: list[Prediction],
        *,
        is_main: bool,
        may_be_inert: bool = False,
    ) -> None:
        """An evaluation in a script that also trains is not `is_main`, and gets fewer tests."""
        mode = forward.call.is_training
        plan = Plan(forward, predictions, self._comments, None if mode else self._trained)

        rerun = self._rerun(forward, plan.prediction)
        leaks = Leaks(plan, rerun, self._budget, may_be_inert=may_be_inert)
        if not plan.guesses:
            self.note_untested("no-inputs")
        for kind in _LEAKS if is_main or self._is_open("sample", True) else _LEAKS[1:]:
            # Where samples mix, a change to any real token moves every prediction.
            if self._is_open(kind, mode) and (kind == "padding" or "sample" not in self._faulty):
                groups = plan.trials_for(kind)
                if groups := groups if is_main or kind != "future" else groups[:1]:
                    self._run(kind, forward, partial(leaks.test, groups), mode)
        if mode:
            self._trained = self._trained or plan.trained
        if plan.guesses and (is_main or forward.step > 0) and self._is_open("positions"):
            self._run(
                "positions",
                forward,
                partial(test_rotary, forward, rerun, self._comments, self._real_ids(plan)),
            )

    def _real_ids(self, plan: Plan) -> Tensor | None:
        if not plan.guesses or not (alignment := plan.guesses[0][0]).stream.vocabulary:
            return None
        padding = find_padding(plan.forward, alignment, self._comments)
        return alignment.flags(True) if padding is None else ~padding.flags

    def test_gradients(
        self, forward: ForwardPass, prediction: Prediction, trained: set[int] | None
    ) -> None:
        """`trained` has the ids of the weights in the script's optimizers."""

        def test() -> Json:
            starved = without_gradient(forward.call.model, trained)
            rerun = self._rerun(forward, prediction)
            return unregistered_attention(forward, trained) or test_gradient_flow(
                forward, rerun, starved
            )

        if self._is_open("gradients"):
            self._run("gradients", forward, test)

    def continues_decoding(self, forward: ForwardPass) -> bool:
        """A new prompt after single tokens starts again, even if it reads the same memory."""
        if self._decoding is None or not forward.reads_cache:
            return False
        calls = [each.forward for each in self._decoding.calls]
        try:
            counts = token_counts([*calls, forward])
        except Unsupported:
            return False
        is_growing = counts[-1] == counts[-2] + 1 and counts[-1] > 2
        has_more_keys = any(each.keys > each.queries for each in forward.attention)
        is_chunk = has_more_keys and (len(counts) == 2 or counts[-2] > 1)
        return calls[-1].number == forward.number - 1 and (
            counts[-1] == 1 or is_chunk or is_growing
        )

    def note_decoded(self, forward: ForwardPass, output: Tensor, *, continues: bool) -> None:
        is_done = continues and self._decoding and len(self._decoding.calls) > _DECODING_STEPS[-1]
        if is_done or not self._is_open("cache") or forward.output is None:
            self._decoding = None
            return
        rerun = self._rerun(forward, forward.output)
        if not continues or self._decoding is None:
            self._decoding = Decoding(Decoded(forward, rerun, _first_token_of(output)))
            return
        decoding = self._decoding
        decoding.add(Decoded(forward, rerun, output.detach().clone()))
        steps, way = len(decoding.calls) - 1, frozenset(forward.input_values)
        reason = (
            "random"
            if forward.is_random
            else "edited-cache"
            if forward.reads_edited_cache
            else None
        )
        if reason is None and (steps not in _DECODING_STEPS or steps <= self._steps_decoded[way]):
            return
        if reason is not None:
            self._write(property="cache", skipped=reason)
            self._decoding = None
            return
        facts = self._run("cache", forward, partial(decoding.test, self._budget)) or {}
        # After two chunks, a memory may be cut to a length.
        is_chunk = token_counts([each.forward for each in decoding.calls])[-1] > 1
        if "skipped" in facts:
            self._decoding = None
        else:
            self._steps_decoded[way] = _DECODING_STEPS[-1] if is_chunk else steps
            del self._attempts["cache", None]

    def stop_decoding(self) -> None:
        self._decoding = None
