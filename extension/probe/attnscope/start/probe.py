"""Builds the probe's parts, and attaches them to PyTorch."""

from __future__ import annotations

import sys
import weakref

import torch

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.base.imports import report_failures_to, stop_waiting
from attnscope.base.printing import say
from attnscope.base.settings import Settings
from attnscope.capture.log import EventLog
from attnscope.experiments.runner import Runner
from attnscope.hooks.backward import patch_backward
from attnscope.hooks.compile import CompileHook
from attnscope.hooks.dataflow import DataflowHook
from attnscope.hooks.lightning import patch_lightning
from attnscope.hooks.models import ModelHook
from attnscope.hooks.operations import patch_operations
from attnscope.hooks.optimizers import patch_optimizers
from attnscope.hooks.triton import TritonKernels
from attnscope.readers import sdpa_unpatched
from attnscope.readers.context import ReaderContext
from attnscope.readers.registry import READERS
from attnscope.readers.sdpa_compiled import CompiledSdpa
from attnscope.recording import suites
from attnscope.recording.calls import Calls
from attnscope.recording.deep.policy import DeepRecording
from attnscope.recording.first_nonfinite import FirstNonfinite
from attnscope.recording.light.history import History
from attnscope.recording.light.measurements import Measurements
from attnscope.recording.light.policy import LightRecording
from attnscope.recording.light.repeated import RepeatedCalls
from attnscope.recording.light.steps import WatchedSteps
from attnscope.recording.light.watch import Watch
from attnscope.recording.recorder import Recorder
from attnscope.recording.steps import Steps
from attnscope.start.running import take_over
from attnscope.tensors.graph import is_leaf, reachable
from attnscope.tensors.weights import weights_of
from attnscope.torch_api.features import report_missing_to
from attnscope.torch_api.releases import INSTALLED, RELEASES
from attnscope.torch_api.wrapping import switch_off
from attnscope.tracing import node_lines
from attnscope.tracing.mode import OperationMode
from attnscope.tracing.operation import Operation


class Probe:
    def __init__(self, log: EventLog, settings: Settings, *, is_in_block: bool = False) -> None:
        if INSTALLED is None:
            oldest = ".".join(map(str, RELEASES[0].version))
            log.write("torch", version=str(torch.__version__), unsupported=True)
            say(f"PyTorch {torch.__version__} is too old: the probe needs {oldest} or newer.")
            sys.exit(1)
        history = History(log)
        steps = WatchedSteps(log, settings, history) if settings.is_watch else Steps(log, settings)
        steps.stopper.may_exit = not is_in_block
        recorder = self._recorder = Recorder(log, settings, steps)
        mode = self._mode = OperationMode()
        runner = Runner(mode)
        first_nonfinite = self._first_nonfinite = FirstNonfinite(recorder)
        deep = DeepRecording(recorder, runner, first_nonfinite)
        measurements = Measurements(recorder, history, first_nonfinite.consider)
        light = self._light = LightRecording(recorder, history, measurements, deep.record_raise)
        if isinstance(steps, WatchedSteps):
            steps.watcher = Watch(
                recorder, steps, light, measurements, first_nonfinite, mode, runner
            )
        calls = Calls(recorder, deep, light)
        repeated = RepeatedCalls(recorder, calls, light, history, measurements)
        context = ReaderContext(recorder, calls, repeated, runner, mode)
        self._compiled_sdpa = CompiledSdpa(recorder, calls)
        self._models: ModelHook | None = None
        self._dataflow: DataflowHook | None = None
        self._existing_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()

        report_missing_to(lambda path, feature: log.write("missing", path=path, feature=feature))
        report_failures_to(recorder.note_own_failure)
        suites.divide_runs(self._end_run, self._begin_run)
        # Steps are counted in any case, so that the script stops when it was asked to.
        patch_backward(recorder, calls, runner, mode, self._before_backward, self._after_backward)
        self._hooks = patch_optimizers(recorder, mode)
        patch_operations(context, mode, self._on_subclass_operation)
        patch_lightning()
        if torch_api.RECORDING.is_on:
            node_lines.install()
            node_lines.keep_enabled()
            for reader in READERS:
                reader.install(context)
            if is_in_block:
                sdpa_unpatched.install(context)
            TritonKernels(recorder).patch()
            CompileHook(context, mode, self._on_compiled_code).patch()
            if not settings.is_watch and mode.is_available and torch_api.EXPERIMENTS.is_on:
                self._dataflow = DataflowHook(context)
                self._models = ModelHook(context, mode, self._dataflow)
                steps.before_last_step_ends = self._models.finish
                self._hooks.append(self._models.handle)
        if settings.is_comparison:
            # A script with no seed of its own must get the same numbers each time that it is run.
            torch.manual_seed(0)
        if is_in_block:
            self._find_optimizers_and_compiled_code()
        if mode.is_wanted:
            torch_api.push_mode(mode)

    def _before_backward(self, outputs: object) -> None:
        if self._existing_optimizers:
            with self._recorder.guarded():
                self._note_optimizers_in_use(outputs)
        self._compiled_sdpa.before_backward()
        if self._dataflow:
            self._dataflow.before_backward(outputs)

    def _after_backward(self, fills_gradients: bool) -> None:
        if self._models:
            self._models.after_backward(fills_gradients)

    def _on_subclass_operation(self, op: Operation) -> None:
        if self._models:
            self._models.on_subclass_operation(op)

    def _on_compiled_code(self) -> None:
        self._compiled_sdpa.patch()
        if self._models:
            self._models.note_compiled_code()

    def _find_optimizers_and_compiled_code(self) -> None:
        """A `watch` block starts after the script has made its optimizers and compiled code."""
        existing = take_over()
        self._existing_optimizers.update(existing.optimizers)
        if existing.has_compiled_code:
            # It was not wrapped to suspend the mode, so Dynamo would recompile it.
            self._mode.is_wanted = False
        if not self._mode.is_wanted:
            self._recorder.write_once("compiled")
            self._on_compiled_code()

    def _note_optimizers_in_use(self, outputs: object) -> None:
        """One that is left over from another model says nothing about this run."""
        existing, self._existing_optimizers = list(self._existing_optimizers), weakref.WeakSet()
        listed = outputs if isinstance(outputs, (tuple, list)) else [outputs]
        nodes = reachable(getattr(each, "grad_fn", None) for each in listed)
        trained = {id(node.variable) for node in nodes if is_leaf(node)}
        for optimizer in existing:
            if not trained.isdisjoint(map(id, weights_of(optimizer))):
                self._recorder.steps.note_optimizer(optimizer)

    def finish_run(self) -> None:
        if self._models and not self._recorder.steps.stopper.has_stopped:
            self._models.finish()
        if self._dataflow:
            self._dataflow.flush()
        self._recorder.steps.finish_run()
        self._recorder.write_postponed()

    def _end_run(self) -> Json:
        if self._models:
            self._models.finish()
        with self._recorder.guarded():
            self.finish_run()
        return self._recorder.steps.counts

    def _begin_run(self) -> None:
        self._first_nonfinite.drop()
        self._light.after_backward()
        self._recorder.start_over()
        self._mode.put_back()

    def detach(self) -> None:
        switch_off()
        stop_waiting()
        for hook in self._hooks:
            hook.remove()
        node_lines.disable()
        self._mode.is_wanted = False
        self._mode.remove_if_unwanted()
