"""Hands each of the script's operations to the parts of the probe that follow it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from attnscope import torch_api
from attnscope.attention import AttentionCalls
from attnscope.following.operation import UNINITIALISED, Operation
from attnscope.nested import has_items
from attnscope.readers import operators
from attnscope.readers.kernel import Kernels
from attnscope.readers.written import WrittenAttention
from attnscope.recorder import Recorder
from attnscope.tensors import is_plain, version_of


class Observer:
    def __init__(self, recorder: Recorder, calls: AttentionCalls, kernels: Kernels) -> None:
        self._recorder, self._calls, self._kernels = recorder, calls, kernels
        self._written = WrittenAttention(recorder, calls)

    def __call__(self, op: Operation, compute: Callable[[], Any]) -> Any:
        if not all(map(is_plain, op.tensors)):
            return self._on_nested(op, compute())
        if op.may_write and op.tensors:
            compute = partial(self._write, op, compute)
        if self._kernels.operations is not None:
            self._kernels.operations.update([op.name, *(tensor.dtype for tensor in op.tensors)])
        # In backward, only a checkpoint's second forward pass runs with gradients on.
        in_backward = torch_api.is_in_backward() and not torch.is_grad_enabled()
        if in_backward and op.name in UNINITIALISED:
            self._recorder.follower.empties_in_backward += 1
        if self._calls.inside_call or in_backward:
            return compute()
        if reason := operators.unreadable_reason(op):
            name = str(op.operator or op.name)
            self._calls.note_unreadable(name, reason, sys._getframe())
        calls_before = self._calls.calls_made
        returned = self._written.run(op, compute) if self._written.concerns(op) else compute()
        if self._calls.calls_made == calls_before:
            self._follow(op, returned)
        return returned

    def _on_nested(self, op: Operation, returned: Any) -> Any:
        with torch_api.DisableTorchFunction():
            is_followed = all(is_plain(each) or has_items(each) for each in op.tensors)
        if is_followed and not self._calls.inside_call:
            self._follow(op, returned)
        return returned

    def _follow(self, op: Operation, returned: Any) -> None:
        try:
            with torch_api.DisableTorchFunction():
                self._recorder.follower.note(op, returned, is_deep=self._recorder.steps.is_deep)
        except Exception:
            self._recorder.note_own_failure()

    def _write(self, op: Operation, compute: Callable[[], Any]) -> Any:
        target = op.kwargs.get("out")
        target = target if isinstance(target, torch.Tensor) else op.tensors[0]
        version, in_graph = version_of(target), torch.is_grad_enabled() and target.requires_grad
        returned = compute()
        self._recorder.follower.writes.note(op.name, op.line, target, version, in_graph=in_graph)
        return returned
