"""Follows the script's calls of its models, and has each experiment made at the right time."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from attnscope import torch_api
from attnscope.attention_call import AttentionCall
from attnscope.base.frames import outward
from attnscope.base.locations import user_line
from attnscope.base.patching import Function
from attnscope.experiments.model.observed.forward_pass import Contents, ForwardPass
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.sharded.agreement import Agreements
from attnscope.experiments.model.sharded.gathered import is_sharded
from attnscope.experiments.model.sharded.refusals import reason_not_to_rerun
from attnscope.experiments.model.sharded.sharded_model import ShardedModel
from attnscope.experiments.model.subject import Subject
from attnscope.experiments.state.reachable import CannotRestore
from attnscope.hooks.dataflow import DataflowHook
from attnscope.hooks.followed_model import FollowedModel
from attnscope.hooks.model_methods import ModelMethods, RunningForward, running_forward
from attnscope.readers.context import Compute, ReaderContext
from attnscope.tensors.access import unobserved
from attnscope.torch_api.ranks import collectives_made
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.inside_call import this_thread
from attnscope.tracing.mode import OperationMode
from attnscope.tracing.operation import Operation
from attnscope.tracing.stack import module_of
from attnscope.tracing.wrappers import calls_model_next

_MAX_MODELS = 8
_MAX_AWAITING_BACKWARD = 4


class ModelHook:
    """A model is a module that the script calls outside any other module's call."""

    def __init__(self, context: ReaderContext, mode: OperationMode, dataflow: DataflowHook) -> None:
        self._dataflow = dataflow
        self._recorder, self._runner, self._mode = context.recorder, context.runner, mode
        self._thread = threading.get_ident()
        self._contents = Contents()
        self._agreements = Agreements()
        self._collectives_before = 0
        self._count = 0
        self._has_compiled_code = self._is_in_model = False
        self._methods = ModelMethods(self._wrap_method)
        self._current: ForwardPass | None = None
        self._start_over()
        context.operation_readers.append(self._on_operation)
        context.calls.listeners.append(self._on_attention)
        self.handle = register_module_parameter_registration_hook(self._release)
        self._patched = self._follow(nn.Module, None)

    def _follow(self, owner: type, method: str | None) -> Function:
        around = partial(self._around, method)
        return wrap(owner, method or torch_api.MODULE_CALL, around, is_compilable=True)

    def _start_over(self) -> None:
        self._models: weakref.WeakKeyDictionary[nn.Module, FollowedModel] = (
            weakref.WeakKeyDictionary()
        )
        self._models_seen = 0
        self._latest: ForwardPass | None = None
        self._awaiting_backward: list[ForwardPass] = []
        # A pass without gradients is tested when its output is first read, which shows how.
        self._unread: ForwardPass | None = None

    def note_compiled_code(self) -> None:
        self._has_compiled_code = True

    def _wrap_method(self, module: nn.Module, name: str) -> None:
        """Its next call is the model's. The layers that it has called so far are not models."""
        layers = {each for each in module.modules() if each is not module and each in self._models}
        self._awaiting_backward = [
            each for each in self._awaiting_backward if each.call.model not in layers
        ]
        self._unread = self._latest = None
        self._follow(type(module), name)
        if model := self._model_for(module):
            model.subject.note_untested("one-call")

    def _around(
        self,
        method: str | None,
        original: Function,
        module: nn.Module,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        is_own = threading.get_ident() == self._thread and not this_thread.is_inside_call
        is_nested = self._is_in_model or torch_api.is_in_backward()
        if (
            not is_own
            or is_nested
            or calls_model_next(module)
            or (method and self._methods.trains(original))
        ):
            return original(module, *args, **kwargs)
        forward = None
        with self._own_work():
            is_training = module.training and torch.is_grad_enabled()
            if not method and (running := running_forward(module)):
                self._join(running)
            elif method or not self._methods.is_layer_of_method(module, is_training):
                forward = self._begin(module, method, args, kwargs)
        if self._is_in_model:
            return original(module, *args, **kwargs)
        self._dataflow.before_model(module, method, args, kwargs)
        began = time.perf_counter()
        with self._inside(forward):
            returned = original(module, *args, **kwargs)
        self._dataflow.after_model(returned)
        if forward is not None:
            forward.seconds = time.perf_counter() - began
            with self._own_work():
                self._end(forward, returned)
        return returned

    def _join(self, running: RunningForward) -> None:
        """Follows the rest of this call, and has the later ones go through `_around`."""
        self._follow(type(running.model), "forward")
        forward = self._begin(running.model, "forward", running.args, running.kwargs)
        self._dataflow.before_model(running.model, "forward", (), {})
        inside, began = ExitStack(), time.perf_counter()
        inside.enter_context(self._inside(forward))

        def on_return(returned: object) -> None:
            inside.close()
            self._dataflow.after_model(returned)
            if forward is not None and returned is not None:
                forward.call.line, forward.seconds = running.line, time.perf_counter() - began
                with self._own_work():
                    self._end(forward, returned)

        running.on_return(on_return)

    def _release(self, *_: object) -> None:
        """A new weight is being made, so the script may have deleted a model that is held here."""
        if not (self._is_in_model or this_thread.is_inside_call) and self._latest is not None:
            with self._own_work():
                self._test_unread()
            self._latest = None
            for model in self._models.values():
                model.subject.stop_decoding()

    @contextmanager
    def _inside(self, forward: ForwardPass | None) -> Iterator[None]:
        """Meanwhile, modules are called as they are without the probe."""
        setattr(nn.Module, torch_api.MODULE_CALL, torch_api.module_call)
        self._current, self._is_in_model = forward, True
        try:
            yield
        finally:
            self._current, self._is_in_model = None, False
            setattr(nn.Module, torch_api.MODULE_CALL, self._patched)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        try:
            with self._mode.suspended():
                yield
        except Exception:
            self._recorder.note_own_failure()

    def _begin(
        self, module: nn.Module, method: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ForwardPass | None:
        model = self._model_for(module)
        if model is None or model.is_skipped:
            return None
        self._test_unread()
        if not model.takes_pass(module.training and torch.is_grad_enabled()):
            self._latest = None
            return None
        reason = self._reason_to_skip(module)
        try:
            if reason is None:
                self._count += 1
                self._collectives_before = collectives_made()
                call = Invocation(module, method, args, kwargs)
                with unobserved():
                    return ForwardPass(
                        call, self._count, self._recorder.steps.current, self._contents
                    )
        except CannotRestore:
            reason = "state"
        model.skip(reason or "state")
        return None

    def _model_for(self, module: nn.Module) -> FollowedModel | None:
        # With compiled code the model is still listed, with the reason why it is skipped.
        is_followed = self._mode.is_wanted or self._has_compiled_code
        is_wanted = is_followed and not self._recorder.settings.is_comparison
        if type(module).__hash__ is None or not is_wanted:
            return None
        if module not in self._models:
            has_layers = (
                next(module.children(), None) is not None
                or type(module).__module__.partition(".")[0] != "torch"
            )
            if (
                self._models_seen >= _MAX_MODELS
                or not has_layers
                or next(module.parameters(), None) is None
            ):
                return None
            self._models_seen += 1
            write = partial(self._recorder.write_once, "experiment", modelId=self._models_seen)
            self._models[module] = FollowedModel(
                Subject(module, self._runner, write),
                self._recorder.steps,
                ShardedModel(self._runner, self._agreements) if is_sharded(module) else None,
                self._agreements,
            )
        return self._models[module]

    def _reason_to_skip(self, module: nn.Module) -> str | None:
        if self._has_compiled_code or any(
            isinstance(each, torch.jit.ScriptModule) for each in module.modules()
        ):
            return "compiled"
        return reason_not_to_rerun(module)

    def _end(self, forward: ForwardPass, returned: object) -> None:
        with unobserved():
            output = forward.note_returned(returned)
        model = self._models[forward.call.model]
        model.passes[forward.call.is_training] += 1
        self._latest = forward
        if not model.sharded and collectives_made() != self._collectives_before:
            model.skip("ranks")
            return
        if output is None:
            model.subject.note_untested("no-predictions")
            return
        if model.sharded:
            model.sharded.note_output(forward, output)
        continues = False
        if not forward.call.is_training:
            continues = model.subject.continues_decoding(forward)
            model.subject.note_decoded(forward, output, continues=continues)
        if output.requires_grad:
            self._awaiting_backward = [
                *self._awaiting_backward[1 - _MAX_AWAITING_BACKWARD :],
                forward,
            ]
        elif not continues:
            self._unread = forward

    def _on_operation(self, op: Operation, compute: Compute) -> Any:
        returned = compute()
        forward = self._current or self._latest
        if forward is None or torch_api.is_in_backward():
            return returned
        is_read = False
        with self._recorder.guarded():
            if forward is self._current:
                forward.note_inside(op, returned)
            else:
                is_read = forward.note_outside(op, returned)
        if is_read and self._unread is forward:
            with self._own_work():
                self._test_unread()
        return returned

    def on_subclass_operation(self, op: Operation) -> None:
        forward = self._current or self._latest
        if forward is None or torch_api.is_in_backward() or this_thread.is_inside_call:
            return
        if self._models[forward.call.model].sharded:
            with self._recorder.guarded():
                forward.note_on_subclass(op, is_inside=forward is self._current)

    def _on_attention(self, call: AttentionCall, caller: FrameType) -> None:
        if self._current is not None:
            module = next(
                filter(lambda each: each is not None, map(module_of, outward(caller))), None
            )
            self._current.note_attention(call, call.line or user_line(caller), module)

    def _test_unread(self) -> None:
        forward, self._unread = self._unread, None
        if forward is not None:
            self._models[forward.call.model].test_without_loss(forward)

    def after_backward(self, fills_gradients: bool) -> None:
        with self._own_work():
            self._methods.note_backward()
            awaiting, self._awaiting_backward = self._awaiting_backward, []
            for forward in awaiting:
                if any(each.gradient is not None for each in forward.predictions):
                    forward.release()
                    self._latest = None
                    self._models[forward.call.model].test_after_backward(forward, fills_gradients)
                elif forward.step >= self._recorder.steps.current:
                    self._awaiting_backward.append(forward)

    def finish(self) -> None:
        """Tests what was put off, since the script or its test is about to end."""
        with self._own_work():
            self._test_unread()
            for model in list(self._models.values()):
                model.test_postponed()
            for forward in (
                self._awaiting_backward[-1:] if self._recorder.steps.current == 0 else ()
            ):
                self._models[forward.call.model].test_without_loss(forward)
        self._start_over()
