"""Hands each of the script's operations to the readers and to the tracer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.base.patching import Function
from attnscope.readers.context import Compute, ReaderContext
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import is_plain, version_of
from attnscope.tensors.nested import has_items
from attnscope.tensors.table import TensorTable
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.inheritance import inherit
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.lineage import is_weight
from attnscope.tracing.mode import OperationMode
from attnscope.tracing.operation import UNINITIALISED, Operation

_RESULTS_FOLLOWED = 8


def patch_operations(
    context: ReaderContext, mode: OperationMode, on_subclass: Callable[[Operation], None]
) -> None:
    """`on_subclass` is given the operations that the readers are not."""
    mode.observe = _Observer(context.recorder, context.operation_readers, on_subclass)
    wrap(torch.utils, "swap_tensors", _forget_swapped)
    if mode.is_available:
        _hide_from_fast_path(mode)


class _Observer:
    def __init__(
        self,
        recorder: Recorder,
        readers: list[Callable[[Operation, Compute], Any]],
        on_subclass: Callable[[Operation], None],
    ) -> None:
        self._on_subclass = on_subclass
        self._recorder, self._tracer, self._readers = recorder, recorder.tracer, readers

    def __call__(self, op: Operation, compute: Compute) -> Any:
        tracer = self._tracer
        if not all(map(is_plain, op.tensors)):
            self._on_subclass(op)
            return self._on_nested(op, compute())
        if (target := op.written) is not None:
            compute = partial(self._write, op, target, compute)
        if tracer.kernel_operations is not None:
            tracer.kernel_operations.update([op.name, *(tensor.dtype for tensor in op.tensors)])
        # In backward, only a checkpoint's second forward pass runs with gradients on.
        in_backward = torch_api.is_in_backward() and not torch.is_grad_enabled()
        if in_backward and op.name in UNINITIALISED:
            tracer.empties_in_backward += 1
        if this_thread.is_inside_call or in_backward:
            return compute()
        calls_before = this_thread.calls_made
        for read in reversed(self._readers):
            compute = partial(read, op, compute)
        returned = compute()
        if this_thread.calls_made == calls_before:
            self._trace(op, returned)
        return returned

    def _on_nested(self, op: Operation, returned: Any) -> Any:
        with torch_api.DisableTorchFunction():
            is_traced = all(is_plain(each) or has_items(each) for each in op.tensors)
        if is_traced and not this_thread.is_inside_call:
            self._trace(op, returned)
        return returned

    def _trace(self, op: Operation, returned: Any) -> None:
        try:
            with torch_api.DisableTorchFunction():
                for result in _results_of(op, returned):
                    self._trace_result(op, result)
        except Exception:
            self._recorder.note_own_failure()

    def _trace_result(self, op: Operation, result: Tensor) -> None:
        tracer, is_deep = self._tracer, self._recorder.steps.is_deep
        tracer.has_seen_float16 |= result.dtype == torch.float16
        if is_weight(result):
            return
        if is_deep:
            tracer.view_histories.note(op, result)
        if not all(map(is_plain, (*op.tensors, result))):
            return
        if is_deep:
            tracer.nonfinite_results.note(op, result)
        if (lineage := inherit(tracer.lineages, op, result)) is not None:
            tracer.lineages.set(result, lineage)

    def _write(self, op: Operation, target: Tensor, compute: Callable[[], Any]) -> Any:
        version, in_graph = version_of(target), torch.is_grad_enabled() and target.requires_grad
        returned = compute()
        self._tracer.writes.note(op.name, op.line, target, version, in_graph=in_graph)
        return returned


def _results_of(op: Operation, returned: Any) -> list[Tensor]:
    if op.name == "setitem":
        returned = op.args[0]
    listed = returned[:_RESULTS_FOLLOWED] if isinstance(returned, (tuple, list)) else [returned]
    return [each for each in listed if (each.numel() > 0 if is_plain(each) else has_items(each))]


def _hide_from_fast_path(mode: OperationMode) -> None:
    """Transformer layers leave their fused evaluation path under any mode, so ours is hidden."""

    def around(original: Function, /, *args: Any) -> Any:
        with mode.suspended():
            return original(*args)

    patched = wrap(torch.overrides, "has_torch_function", around)
    torch_api.register_builtin(patched, "aten::has_torch_function")


def _forget_swapped(swap: Function, /, *args: Any, **kwargs: Any) -> Any:
    """PyTorch refuses to swap a tensor to which there is a weak reference."""
    for tensor in (*args, *kwargs.values()):
        TensorTable.forget(tensor)
    return swap(*args, **kwargs)
