"""Sees fused attention inside compiled code, which calls its backward kernel from Python."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from attnscope import torch_api
from attnscope.attention_call import AttentionCall, scale_or_default, sources_of
from attnscope.base.frames import is_called_from
from attnscope.base.locations import Line, user_line
from attnscope.base.patching import Function
from attnscope.readers import sdpa
from attnscope.recording.calls import Calls
from attnscope.recording.record import CallRecord
from attnscope.recording.recorder import Recorder
from attnscope.tensors.access import is_plain
from attnscope.torch_api import internals
from attnscope.torch_api.wrapping import wrap

_MAX_CALLS_IN_A_PASS = 2**20


class CompiledSdpa:
    """Nothing is added to the graph. Attention that the compiler fused itself stays unseen."""

    def __init__(self, recorder: Recorder, calls: Calls) -> None:
        self._recorder, self._calls = recorder, calls
        self._is_patched = False
        self._line: Line | None = None
        self._seen = self._order = 0

    def patch(self) -> None:
        self._is_patched = True
        for name, backend in internals.FUSED_BACKWARDS.items():
            op = torch_api.fused_backward(name)
            if op and torch_api.COMPILED.is_on:
                names = torch_api.argument_names(op)
                wrap(op, torch_api.OPERATOR_FUNCTION, partial(self._around, names, backend))

    def before_backward(self) -> None:
        if self._is_patched:
            self._line, self._seen = user_line(sys._getframe()), 0
            self._order = next(self._recorder.call_order)

    def _around(
        self, names: list[str], backend: str, original: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        node = torch_api.current_node()
        is_compiled = type(node).__name__.startswith(internals.COMPILED_NODE)
        # A function mode intercepts the call and makes it again, and that one is recorded.
        if not (is_compiled and is_plain(args[0])) or torch_api.is_any_mode_enabled():
            return original(*args, **kwargs)
        if _is_for_cuda_graph():
            return original(*args, **kwargs)
        recorder, site = self._recorder, None
        self._seen += 1
        with recorder.guarded():
            label = f"compiled attention {self._seen} from the end"
            site = recorder.sites.without_module(sdpa.NAME, label, self._line)
            recorder.log.mark_running(site, recorder.steps.current, b"backward")
        try:
            returned = original(*args, **kwargs)
        finally:
            recorder.log.mark_idle(recorder.steps.current)
        if site is not None:
            with recorder.guarded():
                named = {**dict(zip(names, args)), **kwargs}
                order = self._order * _MAX_CALLS_IN_A_PASS - self._seen
                record = CallRecord(site, _read(named), order)
                record.backend = backend
                gradients = zip(("dq", "dk", "dv"), returned)
                record.results = {"out": named["out"], "gradOut": args[0], **dict(gradients)}
                self._calls.depth.add_finished(record)
        return returned


def _is_for_cuda_graph() -> bool:
    """A CUDA graph's warm-up fails if the probe keeps a tensor from the graph's memory pool."""
    return is_called_from(internals.INDUCTOR_CUDA_GRAPHS)


def _read(named: dict[str, Any]) -> AttentionCall:
    q, k = named["query"], named["key"]
    tensors = {"q": q, "k": k, "v": named["value"]}
    mask = named.get("attn_mask", named.get("attn_bias"))
    if mask is not None:
        tensors["mask"] = mask
    return AttentionCall(
        sdpa.TRAITS,
        sdpa.NAME,
        sources_of(tensors),
        scale_or_default(named.get("scale"), q),
        causal=bool(named["is_causal"]),
        dropout=float(named["dropout_p"]),
        grouped=q.size(1) != k.size(1),
        # Saved tensors do not say which inputs need a gradient.
        facts={"inCompiledCode": True, "learned": None},
    )
