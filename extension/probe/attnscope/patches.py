"""Builds the probe's parts, and attaches them to PyTorch."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
from types import FunctionType
from typing import Any

import torch

from attnscope import node_lines, suites, torch_api
from attnscope.attention import AttentionCalls
from attnscope.backward import BackwardPasses
from attnscope.compiling.comparison import Comparisons, Trains
from attnscope.compiling.fused_ops import FusedOps
from attnscope.compiling.patch import Compilers
from attnscope.following.mode import OperationMode
from attnscope.following.table import TensorTable
from attnscope.imports import report_failures_to, stop_waiting
from attnscope.libraries import Libraries
from attnscope.log import EventLog, Json, say
from attnscope.loss_scale import loss_scale_of
from attnscope.observer import Observer
from attnscope.optimizers import patch_optimizers
from attnscope.readers.kernel import Kernels
from attnscope.recorder import Recorder
from attnscope.settings import Settings
from attnscope.steps import Steps
from attnscope.suspects import Suspects
from attnscope.torch_api.features import report_missing_to
from attnscope.triton_kernels import TritonKernels
from attnscope.watching.calls import WatchedCalls
from attnscope.watching.history import History
from attnscope.watching.readings import Readings
from attnscope.watching.sdpa import WatchedSdpa
from attnscope.watching.steps import WatchedSteps
from attnscope.watching.watch import Watch
from attnscope.wrapping import Function, switch_off, wrap

OLDEST_TORCH = (2, 5)


class Probe:
    def __init__(self, log: EventLog, settings: Settings, *, is_in_block: bool = False) -> None:
        if torch.__version__ < OLDEST_TORCH:  # type: ignore[operator]
            log.write("torch", version=str(torch.__version__), unsupported=True)
            say(f"PyTorch {torch.__version__} is too old: the probe needs 2.5 or newer.")
            sys.exit(1)
        history = History(log)
        steps = WatchedSteps(log, settings, history) if settings.is_watch else Steps(log, settings)
        steps.stopper.may_exit = not is_in_block
        recorder = self._recorder = Recorder(log, settings, steps)
        suspects = self._suspects = Suspects(recorder)
        readings = Readings(recorder, history, suspects)
        watched = self._watched = WatchedCalls(recorder, history, readings)
        self._passes = BackwardPasses(recorder)
        calls = AttentionCalls(recorder, self._passes, watched)
        kernels = Kernels(recorder, calls)
        mode = self._mode = OperationMode(Observer(recorder, calls, kernels))
        self._watch = None
        if isinstance(steps, WatchedSteps):
            self._watch = Watch(recorder, steps, watched, readings, suspects, mode)
        self._fused = FusedOps(recorder, watched, history, readings, suspects)
        self._comparisons = Comparisons(recorder, calls, mode)
        libraries = Libraries(steps, calls, mode, WatchedSdpa(recorder, calls, watched))

        report_missing_to(lambda path, feature: log.write("missing", path=path, feature=feature))
        report_failures_to(recorder.note_own_failure)
        suites.divide_runs(self._end_run, self._begin_run)
        # Steps are counted in any case, so that the script stops when it was asked to.
        self._patch_backward()
        self._hooks = patch_optimizers(recorder, mode)
        _patch_swapping()
        if torch_api.RECORDING.is_on:
            node_lines.install()
            node_lines.keep_enabled()
            libraries.patch()
            TritonKernels(recorder).patch()
            Compilers(recorder, libraries, mode, self._fused, self._comparisons).patch()
            _patch_functions(steps, kernels)
        if mode.is_available:
            _patch_fast_path(mode)
        if is_in_block:
            self._meet_the_script()
        if mode.is_wanted:
            torch_api.push_mode(mode)

    def _meet_the_script(self) -> None:
        """A block begins late, when the script has made its optimizers and compiled its model."""
        for each in gc.get_objects():
            if issubclass(type(each), torch.optim.Optimizer):
                self._recorder.steps.note_optimizer(each)
            elif type(each) is FunctionType and "get_compiler_config" in vars(each):
                # Nothing would take the mode off around it, and Dynamo would compile it again.
                self._mode.is_wanted = False
        if not self._mode.is_wanted:
            self._recorder.write_once("compiled")
            self._fused.patch()

    def conclude(self) -> None:
        self._recorder.steps.conclude()
        self._recorder.catch_up()

    def _end_run(self) -> Json:
        with self._recorder.guarded():
            self.conclude()
        return self._recorder.steps.counts

    def _begin_run(self) -> None:
        self._suspects.drop()
        self._watched.after_backward()
        self._recorder.start_over()
        self._mode.come_back()

    def detach(self) -> None:
        switch_off()
        stop_waiting()
        for hook in self._hooks:
            hook.remove()
        node_lines.disable()
        self._mode.is_wanted = False
        self._mode.leave_if_unwanted()

    def _patch_backward(self) -> None:
        mode = self._mode

        def in_engine(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if not mode.is_wanted:
                return original(*args, **kwargs)
            with mode.restored():
                return original(*args, **kwargs)

        def on_tensor(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            mode.leave_if_unwanted()
            return original(*args, **kwargs)

        wrap(torch.autograd, "backward", self._around_backward)
        wrap(torch.autograd, "grad", self._around_backward)
        if torch_api.run_backward:
            wrap(*torch_api.run_backward, in_engine)
        if self._watch is not None:
            wrap(torch.Tensor, "backward", on_tensor)

    def _around_backward(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # Eager flex_attention makes a graph of its score_mod's backward.
        is_traced = torch_api.is_making_fx_graph()
        if self._comparisons.is_in_forward and not is_traced:
            raise Trains
        if is_traced or self._comparisons.is_running:
            return original(*args, **kwargs)
        recorder, steps = self._recorder, self._recorder.steps
        steps.stopper.stop_again_if_swallowed()
        self._mode.leave_if_unwanted()
        is_outermost = not torch_api.is_in_backward()
        outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        backward = functools.partial(original, *args, **kwargs)
        with self._mode.lifted():
            if is_outermost:
                self._fused.before_backward()
                is_grad = original.__name__ == "grad"
                gradient = args[1] if len(args) > 1 and not is_grad else kwargs.get("grad_tensors")
                with recorder.guarded():
                    # Without float16 there is nothing to scale for, and a factor is a loss weight.
                    may_scale = recorder.follower.has_seen_float16
                    steps.before_backward(loss_scale_of(outputs, gradient) if may_scale else None)
            if not (torch_api.GRADIENTS.is_on and torch_api.RECORDING.is_on):
                result = backward()
            elif steps.is_deep or self._watch is None:
                result = self._passes.run(outputs, backward)
            else:
                result = self._watch.run_backward(backward)
        if is_outermost:
            self._watched.after_backward()
            if self._watch is None and self._suspects.first is not None:
                with recorder.recording():
                    self._suspects.tell_steps()
                    self._suspects.write(is_fatal=False)
            steps.after_backward()
        return result


def _patch_functions(steps: Steps, kernels: Kernels) -> None:
    unbound = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(function: type, *args: Any, **kwargs: Any) -> Any:
        return unbound.__get__(None, function)(*args, **kwargs)

    def around(original: Function, function: type, /, *args: Any, **kwargs: Any) -> Any:
        if function.__module__.startswith("torch."):
            return original(function, *args, **kwargs)
        steps.stopper.stop_again_if_swallowed()
        apply_it = functools.partial(original, function)
        return kernels.run(function, apply_it, args, kwargs, sys._getframe())

    wrap(torch.autograd.Function, "apply", around, original=apply, bind=classmethod)


def _patch_fast_path(mode: OperationMode) -> None:
    """Transformer layers leave their fused evaluation path under any mode, so ours is hidden."""

    def around(original: Function, /, *args: Any) -> Any:
        with mode.lifted():
            return original(*args)

    patched = wrap(torch.overrides, "has_torch_function", around)
    torch_api.register_builtin(patched, "aten::has_torch_function")


def _patch_swapping() -> None:
    """PyTorch refuses to swap a tensor to which there is a weak reference."""

    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        for tensor in (*args, *kwargs.values()):
            TensorTable.forget(tensor)
        return original(*args, **kwargs)

    wrap(torch.utils, "swap_tensors", around)
