"""Makes a model's call again, and undoes all that it changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, Unreadable
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.observed.predictions import Candidates, Source
from attnscope.experiments.runner import Runner
from attnscope.experiments.state.model import SavedValues
from attnscope.tensors.access import has_memory, is_plain, storage_id, unobserved
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.mode import OperationMode
from attnscope.tracing.operation import Operation

Proceed = Callable[[Operation], Any]
# Returns the operation's result, usually by calling `proceed` with it or with a changed one.
Step = Callable[[Operation, Proceed], Any]
Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]

SDPA = "scaled_dot_product_attention"
# The name under which steps see any other library's attention, with q and k as operands.
LIBRARY_ATTENTION = "library_attention"
_ROUTING = {"topk", "argmax", "sort", "argsort", "multinomial", "max"}


class Unsupported(Exception):
    """The experiment cannot be made. The argument is the reason's name in the capture."""


class Rerun:
    def __init__(
        self, runner: Runner, call: Invocation, source: Source, before_pass: Callable[[], None]
    ) -> None:
        self.call, self._runner, self._source, self._before_pass = call, runner, source, before_pass
        # Half the gap after 1, in the coarsest dtype that the passes have computed in.
        self.rounding = _float32_rounding(call.device)
        self.has_routing = self.has_batch_norm = False
        # A compiled kernel would be compiled again for no_grad.
        self.needs_gradients = False
        self._statistics: list[tuple[Tensor, Tensor]] = []

    def run(
        self,
        *steps: Step,
        arguments: Arguments | None = None,
        then: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Returns the predictions. With `then`, they have gradients, and its result is returned."""
        self._before_pass()
        call, candidates = self.call, Candidates()
        args, kwargs = arguments or (call.args, call.kwargs)
        has_gradients = then is not None or (self.needs_gradients and call.has_gradients)
        writes = _Writes(call.state.storages)
        batch_norm = partial(self._batch_norm, iter(self._statistics[:]))
        chain: list[Step] = [*steps, partial(self._watch, candidates), batch_norm, writes]
        with (
            call.as_it_was(),
            torch_api.without_dispatch_modes(),
            writes.undone(),
            torch.inference_mode(call.is_inference and not has_gradients),
            torch.set_grad_enabled(has_gradients),
        ):
            if any(map(_is_freed, call.model.parameters())):
                raise Unsupported("weights")
            with self._runner.forward_only(), _under(chain):
                returned = call_model(call.function, args, kwargs)
            prediction = candidates.with_returned(returned).get(self._source)
            if prediction is None:
                raise Unsupported("no-predictions")
            return then(prediction) if then else prediction.detach().clone()

    def _watch(self, candidates: Candidates, op: Operation, proceed: Proceed) -> Any:
        result = proceed(op)
        candidates.note(op, result)
        if isinstance(result, Tensor) and result.dtype in _ROUNDINGS and result.ndim > 1:
            self.rounding = max(self.rounding, _ROUNDINGS[result.dtype])
        self.has_routing |= op.name in _ROUTING and (op.name != "max" or isinstance(result, tuple))
        return result

    def _batch_norm(
        self, known: Iterator[tuple[Tensor, Tensor]], op: Operation, proceed: Proceed
    ) -> Any:
        """It mixes samples and positions on purpose, so all passes share one's statistics."""
        if op.name != "batch_norm" or not op.argument(5, "training"):
            return proceed(op)
        self.has_batch_norm = True
        values, statistics = op.args[0], next(known, None)
        if statistics is None:
            with unobserved():
                axes = [axis for axis in range(values.ndim) if axis != 1]
                statistics = torch.var_mean(values.float(), axes, correction=0)
            self._statistics.append(statistics)
        weight, bias = op.argument(3, "weight"), op.argument(4, "bias")
        variance, mean = (
            each.to(values.dtype if weight is None else weight.dtype) for each in statistics
        )
        eps = op.argument(7, "eps", default=1e-5)
        return proceed(op.with_arguments(values, mean, variance, weight, bias, False, 0.0, eps))


_ROUNDINGS = {torch.bfloat16: 2.0**-8, torch.float16: 2.0**-11, torch.int8: 2.0**-7}


def _float32_rounding(device: torch.device) -> float:
    return 2.0**-11 if device.type == "cuda" and _uses_tf32() else 2.0**-24


def _uses_tf32() -> bool:
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # it was set through fp32_precision
        return True


def call_model(model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The stack is read up to this frame. Those beyond it belong to the script's backward pass."""
    return model(*args, **kwargs)


def _is_freed(weight: Tensor) -> bool:
    """By FSDP, since the script's call."""
    return type(weight) is torch.nn.Parameter and not has_memory(weight)


def _written_by(op: Operation) -> list[Tensor]:
    if op.name == "embedding" and op.argument(3, "max_norm") is not None:
        return [op.argument(1, "weight")]
    # An array shares its tensor's memory. `_foreach_mul_` and the like write to whole lists.
    is_in_place = op.full_name.endswith("_") and not op.full_name.endswith("__")
    if op.name in ("numpy", "array") or (is_in_place and isinstance(op.argument(0), (list, tuple))):
        return op.tensors
    if is_in_place or op.may_write:
        return op.tensors[:1] if op.written is None else [op.written]
    return []


class _Writes:
    """Saves each of the script's tensors before the pass writes to it."""

    def __init__(self, storages: set[int]) -> None:
        self._storages = storages
        self._saved: dict[tuple[object, ...], SavedValues] = {}

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        for target in _written_by(op):
            if is_plain(target) and storage_id(target) in self._storages:
                # It would stay part of the experiment's graph.
                if (
                    op.may_write
                    and torch.is_grad_enabled()
                    and any(each.requires_grad for each in op.tensors)
                ):
                    raise Unsupported("state")
                key = (target.data_ptr(), target.shape, target.stride())
                if key not in self._saved:
                    self._saved[key] = SavedValues(target)
        return proceed(op)

    @contextmanager
    def undone(self) -> Iterator[None]:
        try:
            yield
        finally:
            for saved in reversed(self._saved.values()):
                saved.restore()


@contextmanager
def _under(steps: Sequence[Step]) -> Iterator[None]:
    proceed: Proceed = _compute
    for step in reversed(steps):
        proceed = partial(step, proceed=proceed)  # type: ignore[call-arg]
    mode = OperationMode()
    mode.observe = lambda op, _: proceed(op)

    def run_attention(
        name: str, read: Callable[[], AttentionCall | None], attend: Callable[[], Any]
    ) -> Any:
        if name == SDPA or torch_api.current_mode() is not mode:
            return attend()
        with mode.suspended():
            try:
                call = read()
            except Unreadable:
                call = None
            inputs = call.arranged_inputs() if call else {}
            sources = [each.tensor for each in call.sources] if call else []
            arranged = {"arranged": (inputs.get("q"), inputs.get("k"))}
            return proceed(
                Operation(LIBRARY_ATTENTION, tuple(sources), arranged, lambda *_, **__: attend())
            )

    this_thread.run_attention = run_attention
    try:
        with mode:
            yield
    finally:
        this_thread.run_attention = None


def _compute(op: Operation) -> Any:
    return op.function(*op.args, **op.kwargs)
