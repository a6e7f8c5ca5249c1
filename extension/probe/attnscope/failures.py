"""Records an exception that concerns attention, with what the live process knows about it."""

from __future__ import annotations

import re
import sys

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope import torch_api
from attnscope.backward_trace import BackwardTrace
from attnscope.call import RecordedCall
from attnscope.following.trails import Step
from attnscope.gradient_trails import Misread
from attnscope.graph import Node
from attnscope.layouts import LayoutRecord
from attnscope.locations import describe_exception, describe_line
from attnscope.log import Json, present
from attnscope.node_lines import line_of
from attnscope.origins import operation_of
from attnscope.recorder import Recorder
from attnscope.request import StandIn
from attnscope.trials import MOST_SCORES, gradients_of

_NAMES_ATTENTION = re.compile(r"attention|attn", re.IGNORECASE)
_LACKS_DERIVATIVE = re.compile(r"derivative for|forward AD|not support backward")
_LACKS_BACKEND = re.compile(r"No available kernel|No viable backend|No operator found")


def record_backward_failure(
    recorder: Recorder, error: BaseException, trace: BackwardTrace, interrupted: list[RecordedCall]
) -> None:
    node = trace.running
    exception = describe_exception(error)
    recorder.write_once("backward-failed", exception=exception)
    if node is None:
        return
    message, line = str(error), line_of(node)
    write = recorder.follower.writes.behind(message, torch_api.sequence_number(node))
    sites = [
        *(call.site for call in interrupted[-1:]),
        recorder.sites.near(line),
        recorder.sites.near(write.line) if write else None,
        # A second derivative's node is made during the first backward, far from the call.
        recorder.latest_differentiated.site
        if recorder.latest_differentiated and _is_about_attention(message, node)
        else None,
    ]
    site = next((each for each in sites if each is not None), None)
    if site is None and _NAMES_ATTENTION.search(message) and "no autograd formula" in message:
        site = recorder.sites.identify(sys._getframe(), "a custom operator", line)
    if site is None:
        return
    is_kernel = isinstance(node, BackwardCFunction) and line == recorder.sites.line_of(site)
    if is_kernel and not interrupted and (trail := trace.trails.sent_to(node)):
        record = LayoutRecord(recorder, site, None)
        record.add("gradOut", trail)
        record.write()
    latest = recorder.latest_differentiated
    can_try = latest is not None and latest.site == site and _LACKS_DERIVATIVE.search(message)
    recorder.log.write(
        "failure",
        site=site,
        call=interrupted[-1].id if interrupted else None,
        step=recorder.steps.current,
        phase="backward",
        exception=exception,
        operation=operation_of(node),
        location=describe_line(line),
        write=write and write.describe(),
        onMath=try_on_math(latest) if latest and can_try else None,
    )


def record_misreads(recorder: Recorder, misreads: list[Misread]) -> None:
    for node, placement, error in misreads:
        line = line_of(node)
        site = recorder.sites.near(line)
        if site is not None and recorder.policy.is_novel(site, ("misread", line)):
            record = LayoutRecord(recorder, site, None)
            record.add("nestedGradient", (Step("attention", None, placement),))
            record.note(misread=present({"location": describe_line(line), "error": error}))
            record.write()


def _is_about_attention(message: str, node: Node) -> bool:
    return "differentiate twice" in message or bool(_NAMES_ATTENTION.search(message + node.name()))


def record_forward_failure(
    recorder: Recorder, error: BaseException, site: int, call: RecordedCall | None
) -> None:
    can_try = _LACKS_DERIVATIVE.search(str(error)) or _LACKS_BACKEND.search(str(error))
    recorder.log.write(
        "failure",
        site=site,
        call=call and call.id,
        step=recorder.steps.current,
        phase="forward",
        exception=describe_exception(error),
        onMath=try_on_math(call.stand_in()) if call and can_try else None,
    )


def try_on_math(call: StandIn) -> Json | None:
    """How many derivatives of the same call, up to two, the math backend gives."""
    _, inputs, scale, causal, is_faithful = call
    if not is_faithful or inputs["q"].shape[:-1].numel() * inputs["k"].size(-2) > MOST_SCORES:
        return None
    q, k, v = (inputs[role].detach().clone().requires_grad_() for role in "qkv")
    mask = inputs.get("mask")
    if mask is not None and mask.is_floating_point():
        mask = mask.to(q.dtype)
    grouped = q.dim() > 2 and k.dim() > 2 and q.size(-3) != k.size(-3)
    try:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            out = torch.ops.aten.scaled_dot_product_attention(
                q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=grouped
            )
            first = gradients_of([out], [q, k, v], create_graph=True)
            second = gradients_of(first, [q, k, v])
    except RuntimeError:
        return {"order": 0}
    finite = [all(bool(each.isfinite().all()) for each in order) for order in (first, second)]
    return {"order": finite.index(False) if False in finite else 2}
