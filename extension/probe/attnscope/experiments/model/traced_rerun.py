"""Runs a model's forward and backward again, recorded, to find the line that makes a NaN."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from attnscope import torch_api
from attnscope.experiments.model.model_call import ModelCall
from attnscope.experiments.runner import Experiment, Runner
from attnscope.experiments.state.modules import saved_module_state

_TRACED_RERUN = Experiment("traced-rerun", needs=torch_api.RERUN, is_recorded=True)


def rerun_traced(
    runner: Runner,
    call: ModelCall,
    tracing: AbstractContextManager[None],
    has_found_nan: Callable[[], bool],
) -> None:
    """`tracing` is entered only if the rerun is made."""

    def run() -> None:
        with tracing:
            output = call.run()
            if output is not None and not has_found_nan():
                # The loss may lie outside the model. A constant gradient would cancel in a softmax.
                gradient = torch.linspace(1, 2, output.numel(), device=output.device)
                output.backward(gradient.view(output.shape).to(output.dtype))

    if call.model is not None:
        runner.run(_TRACED_RERUN, run, device=call.device, saved=[saved_module_state(call.model)])
