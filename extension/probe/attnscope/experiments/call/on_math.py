"""Makes a call that failed again on the math backend, with two derivatives."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope.attention_call import SdpaArguments
from attnscope.base.fields import Json
from attnscope.experiments.runner import Experiment, Runner
from attnscope.experiments.trials import MAX_SCORES, gradients_of

# It is made for any exception, and a script may catch thousands.
_ON_MATH = Experiment("on-math", runs_script_code=False, seconds_for_all=10)


def try_on_math(runner: Runner, arguments: Callable[[], SdpaArguments | None]) -> Json | None:
    """`order` is the number of finite derivatives. None if the call has no such arguments."""
    outcome = runner.run(_ON_MATH, lambda: _differentiate_twice(arguments()))
    return {"order": 0} if outcome.error else outcome.value


def _differentiate_twice(arguments: SdpaArguments | None) -> Json | None:
    if arguments is None:
        return None
    inputs, scale, causal = arguments
    if inputs["q"].shape[:-1].numel() * inputs["k"].size(-2) > MAX_SCORES:
        return None
    q, k, v = (inputs[role].detach().clone().requires_grad_() for role in "qkv")
    mask = inputs.get("mask")
    if mask is not None and mask.is_floating_point():
        mask = mask.to(q.dtype)
    grouped = q.dim() > 2 and k.dim() > 2 and q.size(-3) != k.size(-3)
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        out = torch.ops.aten.scaled_dot_product_attention(
            q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=grouped
        )
        first = gradients_of([out], [q, k, v], create_graph=True)
        second = gradients_of(first, [q, k, v])
    finite = [all(bool(each.isfinite().all()) for each in order) for order in (first, second)]
    return {"order": finite.index(False) if False in finite else 2}
