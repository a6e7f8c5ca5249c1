"""Records a backward pass that failed, if attention is involved."""

from __future__ import annotations

import re
import sys

from torch.autograd.function import BackwardCFunction

from attnscope import torch_api
from attnscope.base.fields import present
from attnscope.base.frames import raised_in
from attnscope.base.locations import describe_exception, describe_line
from attnscope.experiments.call.on_math import try_on_math
from attnscope.experiments.runner import Runner
from attnscope.recording.layouts import LayoutRecord
from attnscope.recording.recorder import Recorder
from attnscope.recording.writer import write_failure
from attnscope.tensors.graph import operation_of
from attnscope.torch_api import internals
from attnscope.tracing.gradient_history import Misread
from attnscope.tracing.node_lines import line_of
from attnscope.tracing.nonfinite_gradients import BackwardTrace
from attnscope.tracing.view_history import ViewStep

_NAMES_ATTENTION = re.compile(r"attention|attn", re.IGNORECASE)


def record_backward_failure(
    recorder: Recorder,
    runner: Runner,
    error: BaseException,
    trace: BackwardTrace,
    site: int | None,
    call: int | None,
) -> None:
    """`site` and `call` are of the attention call whose backward was running, if any."""
    node = trace.running
    recorder.write_once("backward-failed", exception=describe_exception(error))
    if node is None:
        return
    line, sites = line_of(node), recorder.sites
    write = recorder.tracer.writes.behind(error, torch_api.sequence_number(node))
    latest_site, arguments = recorder.latest_with_backward or (None, None)
    names_attention = bool(_NAMES_ATTENTION.search(f"{error} {node.name()}"))
    # A second derivative's node is made during the first backward, far from the call.
    may_be_latest = names_attention or node.name() == internals.ONCE_DIFFERENTIABLE_NODE
    candidates = (
        site,
        sites.near(line),
        sites.near(write.line) if write else None,
        latest_site if may_be_latest else None,
    )
    site = next((each for each in candidates if each is not None), None)
    if site is None and names_attention and raised_in(error) == internals.CUSTOM_OP_AUTOGRAD:
        site = sites.identify(sys._getframe(), "a custom operator", line)
    if site is None:
        return
    is_kernel = isinstance(node, BackwardCFunction) and line == sites.line_of(site)
    if is_kernel and call is None and (history := trace.view_histories.sent_to(node)):
        record = LayoutRecord(recorder, site, None)
        record.add("gradOut", history)
        record.write()
    write_failure(
        recorder,
        site,
        "backward",
        error,
        call=call,
        operation=operation_of(node),
        location=describe_line(line),
        write=write and write.describe(),
        onMath=try_on_math(runner, lambda: arguments) if site == latest_site else None,
    )


def record_misreads(recorder: Recorder, misreads: list[Misread]) -> None:
    for node, geometry, error in misreads:
        line = line_of(node)
        site = recorder.sites.near(line)
        if site is not None and recorder.policy.is_novel(site, ("misread", line)):
            record = LayoutRecord(recorder, site, None)
            record.add("nestedGradient", (ViewStep("attention", None, geometry),))
            record.note(misread=present({"location": describe_line(line), "error": error}))
            record.write()
