"""Whether the newest token's predictions are those of one full pass."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import Line, describe_line
from attnscope.experiments.model.budget import Budget
from attnscope.experiments.model.decoding.divergence import find_divergence, relative_error
from attnscope.experiments.model.decoding.full_pass import (
    full_arguments,
    goes_back_in_fixed_cache,
    require_empty_cache,
    token_counts,
)
from attnscope.experiments.model.observed.forward_pass import ForwardPass, lookup_in
from attnscope.experiments.model.rerun.rerun import Arguments, Proceed, Rerun, Unsupported
from attnscope.experiments.model.rerun.trace import pseudo_random
from attnscope.tracing.operation import Operation

_LEAST_LIMIT = 2e-5
_ROUNDINGS = 4
_NOISE_MARGIN = 8


class Decoded(NamedTuple):
    forward: ForwardPass
    rerun: Rerun
    # As the script got them.
    predictions: Tensor


class Decoding:
    """Calls that each read what the one before left in a cache."""

    def __init__(self, first: Decoded) -> None:
        self.calls = [first]
        # The number of calls that are known to agree with a full pass.
        self._agreeing = 1
        self._noise = 0.0

    def add(self, step: Decoded) -> None:
        """Only the first call and the latest are ever made again."""
        previous = self.calls[-1].forward.call
        if len(self.calls) > 1 and not self.calls[-1].forward.awaits_backward:
            previous.release()
        self.calls.append(step)

    def test(self, budget: Budget) -> Json:
        count = len(self.calls)
        change, limit = self._measure(count)
        if change <= limit:
            self._agreeing = count
            return self._describe(count, change, limit)
        with budget.after_a_fault():
            for earlier in range(self._agreeing + 1, count):
                if (measured := self._measure(earlier))[0] > measured[1]:
                    count, (change, limit) = earlier, measured
                    break
            if self._has_restarted(count, limit):
                raise Unsupported("restarted")
            facts = self._describe(count, change, limit)
            with suppress(Unsupported):
                arguments, _ = self._full_pass(len(self.calls))
                step = self.calls[-1]
                facts["divergence"] = find_divergence(
                    step.rerun, self.calls[0].rerun, arguments, change
                )
            divergence = facts.get("divergence") or {}
            if "argument" not in divergence and (line := self._unmasked_prompt()):
                facts["divergence"] = {
                    "operation": "softmax",
                    "module": "",
                    "location": describe_line(line),
                    "isUnmaskedPrompt": True,
                }
            return present(facts)

    def _unmasked_prompt(self) -> Line | None:
        """The line of its attention, if the prompt's tokens see later ones in every layer."""
        forward, count = self.calls[0].forward, token_counts(self._forwards(2))[0]
        own = [each for each in forward.attention if each.queries == count > 2]
        is_unmasked = all(
            each.keys == count and not each.is_masked and not each.direction for each in own
        )
        return own[0].line if own and is_unmasked and not forward.has_compiled_kernel else None

    def _forwards(self, count: int) -> list[ForwardPass]:
        return [each.forward for each in self.calls[:count]]

    def _describe(self, count: int, change: float, limit: float) -> Json:
        counts = token_counts(self._forwards(count))
        return {"change": change, "limit": limit, "prompt": counts[0], "decodingSteps": count - 1}

    def _full_pass(self, count: int) -> tuple[Arguments, Tensor]:
        """A model that is given a cache and one token at a time may apply no causal mask."""
        first, forwards = self.calls[0], self._forwards(count)
        require_empty_cache(forwards)
        arguments = full_arguments(forwards)
        full = first.rerun.run(arguments=arguments)
        if token_counts(forwards)[0] > 1 or self._agrees(full, count - 1, -1):
            return arguments, full
        if not self._agrees(full, 0, 0):
            with suppress(TypeError, AttributeError):
                arguments = (arguments[0][:1], {})
                full = first.rerun.run(arguments=arguments)
        if not self._agrees(full, 0, 0):
            raise Unsupported("arguments")
        return arguments, full

    def _agrees(self, full: Tensor, call: int, position: int) -> bool:
        row = full[:, [position]] if full.ndim == 3 else full
        error = relative_error(self.calls[call].predictions, row)
        return error is not None and error <= max(
            _LEAST_LIMIT, _NOISE_MARGIN * self.calls[0].rerun.rounding
        )

    def _measure(self, count: int) -> tuple[float, float]:
        rerun = self.calls[0].rerun
        arguments, full = self._full_pass(count)
        change = relative_error(self.calls[count - 1].predictions, full)
        if change is None:
            raise Unsupported("no-predictions")
        limit = max(_LEAST_LIMIT, _ROUNDINGS * rerun.rounding, _NOISE_MARGIN * self._noise)
        if change > limit and not self._noise:
            moved = rerun.run(_MoveByRounding(rerun), arguments=arguments)
            newest = self.calls[count - 1].predictions
            self._noise = relative_error(moved, full, like=newest) or 1e-30
            limit = max(limit, _NOISE_MARGIN * self._noise)
        # In half precision, rounding can send a token to another expert.
        if change > limit and rerun.has_routing and rerun.rounding > _LEAST_LIMIT:
            raise Unsupported("routing")
        return change, limit

    def _has_restarted(self, count: int, limit: float) -> bool:
        """A cache of fixed size is read by a new prompt too, whose mask hides the old tokens."""
        latest, first = self.calls[count - 1], self.calls[0]
        counts = token_counts(self._forwards(count))
        if count == 2 and counts[-1] == 1:
            return False
        if goes_back_in_fixed_cache(self._forwards(count)):
            return True
        for name, old in first.forward.call.inputs.items():
            new = latest.forward.input_values.get(name)
            if new is not None and any(each.name == name for each in first.forward.streams):
                with suppress(RuntimeError):
                    alone = first.rerun.run(
                        arguments=first.forward.call.with_argument(name, new.to(old.device))
                    )
                    error = relative_error(latest.predictions, alone)
                    return error is not None and error <= limit
        return False


class _MoveByRounding:
    """Moves each layer's output by one rounding, to show how much the model amplifies that."""

    def __init__(self, rerun: Rerun) -> None:
        self._rounding = rerun.rounding

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        result = proceed(op)
        if (lookup_in(op) or op.name in ("linear", "addmm")) and result.is_floating_point():
            errors = self._rounding * pseudo_random(result.size(-1), result.device)
            return (result + result * errors).to(result.dtype)
        return result
