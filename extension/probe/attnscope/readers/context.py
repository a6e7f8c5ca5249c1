"""What a reader is given to install itself with."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType, ModuleType
from typing import Any, NamedTuple, Optional, Protocol

from torch import Tensor

from attnscope import torch_api
from attnscope.attention_call import AttentionCall
from attnscope.base.imports import after_import
from attnscope.base.patching import Function
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.runner import Runner
from attnscope.recording.calls import Calls
from attnscope.recording.light.repeated import RepeatedCalls
from attnscope.recording.recorder import Recorder
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.mode import OperationMode
from attnscope.tracing.operation import Operation

Compute = Callable[[], Any]
# Takes a function's positional and keyword arguments. None means that the function will raise.
Read = Callable[[tuple[Any, ...], dict[str, Any]], Optional[AttentionCall]]


class LibraryKernel(NamedTuple):
    """A library's `autograd.Function`, whose arguments are known and need no experiments."""

    name: str
    matches: Callable[[type], bool]
    read: Callable[[type, dict[str, Any]], AttentionCall]
    axis_order: Callable[[Tensor], AxisOrder]
    # Whether these arguments make a mask or a bias that only running it can show.
    needs_experiments: Callable[[dict[str, Any]], bool]


class CompileListener(Protocol):
    def compiled(
        self, target: object, arguments: dict[str, Any], compile_it: Function
    ) -> Function | None:
        """What `torch.compile` is to return for the target, if not the usual."""

    def running_eagerly(self, compile_it: Function) -> AbstractContextManager[None]:
        """Entered while eager code runs in place of compiled code."""


class ReaderContext:
    def __init__(
        self,
        recorder: Recorder,
        calls: Calls,
        repeated: RepeatedCalls,
        runner: Runner,
        mode: OperationMode,
    ) -> None:
        self._repeated = repeated
        self.recorder, self.calls, self.runner, self.mode = recorder, calls, runner, mode
        # Each is given the script's operations. It calls `compute` once, and returns the result.
        self.operation_readers: list[Callable[[Operation, Compute], Any]] = []
        self.library_kernels: list[LibraryKernel] = []
        # Makes a call as the script's own kernel: its class, itself, its arguments and its caller.
        self.run_kernel: Callable[[type, Function, tuple[Any, ...], dict[str, Any], FrameType], Any]
        self.compile_listeners: list[CompileListener] = []

    def read_function(self, module: str, name: str, read: Read) -> None:
        """Records each call of a library's function, once the script has imported it."""

        def patch_module(imported: ModuleType) -> None:
            if hasattr(imported, name):
                wrap(imported, name, self.recording(name, read))

        after_import(module, patch_module)

    def recording(self, name: str, read: Read, *, may_repeat: bool = False) -> Function:
        """An `around` for `wrap`. `may_repeat` is for the arguments that `RepeatedCalls` takes."""
        calls, mode, stopper = self.calls, self.mode, self.recorder.steps.stopper
        run_repeated = self._repeated.run

        def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            stopper.stop_again_if_swallowed()
            caller = sys._getframe(1)
            is_traced = torch_api.is_any_mode_enabled() and torch_api.current_mode() is mode
            if may_repeat and not is_traced:
                out = run_repeated(name, read, original, args, kwargs, caller)
                if out is not None:
                    return out
            read_it, attend = partial(read, args, kwargs), partial(original, *args, **kwargs)
            if torch_api.current_mode() is not mode:
                return calls.run(name, read_it, caller, attend)
            with mode.suspended():
                return calls.run(name, read_it, caller, attend)

        return around
