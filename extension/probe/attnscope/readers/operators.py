"""Attention that is one operator of `torch.ops`. One from `torch.library` is read as a kernel."""

from __future__ import annotations

import sys
from typing import Any

import torch

from attnscope import torch_api
from attnscope.base.patching import Function
from attnscope.experiments.kernel.slots import find_slots, names_attention
from attnscope.readers.context import Compute, ReaderContext
from attnscope.readers.kernel.arguments import PlainCall
from attnscope.torch_api import internals, registered
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.operation import Operation


def install(context: ReaderContext) -> None:
    context.operation_readers.append(_OperatorReader(context).run)


class _OperatorReader:
    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._kernels: dict[str, type] = {}
        wrap(torch.library.Library, "impl", self._note_forward)
        wrap(torch.library, "register_autograd", self._note_backward)

    def _note_forward(self, impl: Function, library: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and isinstance(args[0], str) and "Autograd" not in args[2:]:
            name = args[0] if "::" in args[0] else f"{library.ns}::{args[0]}"
            key = args[2] if len(args) > 2 else kwargs.get("dispatch_key") or library.dispatch_key
            registered.note_forward(name.partition(".")[0], key, args[1])
        return impl(library, *args, **kwargs)

    def _note_backward(self, register: Function, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1:
            registered.backwards[registered.name_of(args[0])] = args[1]
        return register(*args, **kwargs)

    def run(self, op: Operation, compute: Compute) -> Any:
        # A frame that held itself would keep every tensor in it.
        calls, here = self._context.calls, sys._getframe
        if op.name in internals.FUSED_LAYERS:
            calls.note_unreadable(op.name, "fast-path", here())
        if op.operator is None:
            return compute()
        overload = _overload_of(op.operator)
        name, names = registered.name_of(op.operator), torch_api.argument_names(overload)
        named = {
            names[at] if at < len(names) else f"#{at}": each for at, each in enumerate(op.args)
        }
        slots = find_slots({**named, **op.kwargs})
        if slots is None:
            return compute()
        has_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in op.tensors)
        # Only a call with gradients shows the operations inside, and so the dtype that they use.
        is_seen = has_gradients or name in self._kernels
        if is_seen and not name.startswith("aten::") and torch_api.is_functional(overload):
            kernel = self._kernel_for(name, names)
            return self._context.run_kernel(kernel, op.operator, op.args, op.kwargs, here())
        if names_attention(name, slots):
            calls.note_unreadable(name, "operator", here())
        return compute()

    def _kernel_for(self, name: str, parameters: list[str]) -> type:
        if name not in self._kernels:
            given = (registered.first_forward(name), registered.backwards.get(name))
            forward, backward = torch_api.functions_of_custom_op(name) or given
            self._kernels[name] = PlainCall.make(name, parameters, forward, backward)
        return self._kernels[name]


def _overload_of(operator: Any) -> Any:
    """A call through `torch.ops.x.y` has not chosen its overload yet, so the likeliest is taken."""
    if hasattr(operator, "overloadpacket") or not hasattr(operator, "overloads"):
        return operator
    names = operator.overloads()
    return getattr(operator, "default" if "default" in names else names[0])
