"""Tells the step counter and the recording about each backward pass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from attnscope import torch_api
from attnscope.base.patching import Function
from attnscope.experiments.runner import Runner
from attnscope.recording.calls import Calls
from attnscope.recording.recorder import Recorder
from attnscope.tensors.loss_scale import loss_scale_of
from attnscope.torch_api.wrapping import wrap
from attnscope.tracing.mode import OperationMode


def patch_backward(
    recorder: Recorder,
    calls: Calls,
    runner: Runner,
    mode: OperationMode,
    before_backward: Callable[[object], None],
    after_backward: Callable[[bool], None],
) -> None:
    """`after_backward` is told whether every weight's `.grad` was filled."""
    steps = recorder.steps

    def around(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        # Eager flex_attention makes a graph of its score_mod's backward.
        if torch_api.is_making_fx_graph():
            return original(*args, **kwargs)
        if runner.is_running:
            runner.before_backward()
            return original(*args, **kwargs)
        steps.stopper.stop_again_if_swallowed()
        mode.remove_if_unwanted()
        is_outermost = not torch_api.is_in_backward()
        outputs = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        backward = partial(original, *args, **kwargs)
        with mode.suspended():
            if is_outermost:
                is_grad = original.__name__ == "grad"
                gradient = args[1] if len(args) > 1 and not is_grad else kwargs.get("grad_tensors")
                with recorder.guarded():
                    # Without float16 there is nothing to scale for, and a factor is a loss weight.
                    may_scale = recorder.tracer.has_seen_float16
                    steps.before_backward(loss_scale_of(outputs, gradient) if may_scale else None)
                before_backward(outputs)
            is_recorded = torch_api.GRADIENTS.is_on and torch_api.RECORDING.is_on
            result = calls.depth.run_backward(outputs, backward) if is_recorded else backward()
        if is_outermost:
            calls.after_backward()
            after_backward(original.__name__ != "grad" and not kwargs.get("inputs"))
            steps.after_backward()
        return result

    def in_engine(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        with mode.restored() if mode.is_wanted else nullcontext():
            return original(*args, **kwargs)

    def on_tensor(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        mode.remove_if_unwanted()
        return original(*args, **kwargs)

    wrap(torch.autograd, "backward", around)
    wrap(torch.autograd, "grad", around)
    if torch_api.run_backward:
        wrap(*torch_api.run_backward, in_engine)
    if recorder.settings.is_watch:
        wrap(torch.Tensor, "backward", on_tensor)
