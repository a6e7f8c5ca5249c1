"""Sees fused attention inside compiled code, which calls its backward kernel from Python."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from attnscope import torch_api
from attnscope.form import Form
from attnscope.locations import Line, is_called_from, user_line
from attnscope.recorder import Recorder
from attnscope.request import scale_or_default
from attnscope.snapshot import Snapshot, write_snapshot
from attnscope.suspects import Suspects, trouble_in
from attnscope.tensors import describe_all, is_plain
from attnscope.watching.calls import WatchedCalls
from attnscope.watching.history import History
from attnscope.watching.readings import Readings
from attnscope.wrapping import Function, wrap

_BACKENDS = {
    "_scaled_dot_product_flash_attention_for_cpu_backward": "cpu-flash",
    "_scaled_dot_product_flash_attention_backward": "flash",
    "_scaled_dot_product_efficient_attention_backward": "efficient",
    "_scaled_dot_product_cudnn_attention_backward": "cudnn",
}
_MOST_CALLS_IN_A_PASS = 2**20


class FusedOps:
    """Nothing is added to the graph. Attention that the compiler fused itself stays unseen."""

    def __init__(
        self,
        recorder: Recorder,
        calls: WatchedCalls,
        history: History,
        readings: Readings,
        suspects: Suspects,
    ) -> None:
        self._recorder, self._calls, self._history = recorder, calls, history
        self._readings, self._suspects = readings, suspects
        self._is_patched = False
        self._line: Line | None = None
        self._seen = self._order = 0

    def patch(self) -> None:
        self._is_patched = True
        for name, backend in _BACKENDS.items():
            op = torch_api.fused_backward(name)
            if op and torch_api.COMPILED.is_on:
                names = torch_api.argument_names(op)
                wrap(op, torch_api.OPERATOR_FUNCTION, partial(self._around, names, backend))

    def before_backward(self) -> None:
        if self._is_patched:
            self._line, self._seen = user_line(sys._getframe()), 0
            self._order = next(self._calls.order)

    def _around(
        self, names: list[str], backend: str, original: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        node = torch_api.current_node()
        is_compiled = type(node).__name__.startswith("CompiledFunction")
        # A function mode is handed the call, and makes it again.
        if not (is_compiled and is_plain(args[0])) or torch_api.is_any_mode_enabled():
            return original(*args, **kwargs)
        if _is_for_cuda_graph():
            return original(*args, **kwargs)
        recorder, site = self._recorder, None
        self._seen += 1
        with recorder.guarded():
            label = f"compiled attention {self._seen} from the end"
            site = recorder.sites.without_module("scaled_dot_product_attention", label, self._line)
            recorder.log.fly(site, recorder.steps.current, b"backward")
        try:
            returned = original(*args, **kwargs)
        finally:
            recorder.log.land(recorder.steps.current)
        if site is not None:
            with recorder.guarded():
                named = {**dict(zip(names, args)), **kwargs}
                order = self._order * _MOST_CALLS_IN_A_PASS - self._seen
                snapshot = Snapshot(site, order, partial(_form_of, named))
                snapshot.backend = backend
                gradients = zip(("dq", "dk", "dv"), returned)
                snapshot.results = {"out": named["out"], "gradOut": args[0], **dict(gradients)}
                self._record(snapshot)
        return returned

    def _record(self, snapshot: Snapshot) -> None:
        recorder, inputs = self._recorder, snapshot.form.inputs
        if not recorder.steps.is_deep:
            self._history.sites[snapshot.site].note_call(inputs["q"], inputs["k"])
            self._readings.add(snapshot, inputs["q"], inputs["k"], is_reused=True)
            return
        with recorder.recording():
            recorder.steps.note_deep_call()
            if kind := trouble_in(snapshot):
                snapshot.copy_tensors()
                self._suspects.consider(snapshot, kind)
                return
            layout = repr([(f["shape"], f["strides"]) for f in describe_all(inputs).values()])
            scores = snapshot.form.scores() or {"largest": 0}
            reason = recorder.policy.routine_reason(
                snapshot.site, True, layout, scores, "mask" in inputs
            )
            write_snapshot(recorder, snapshot, reason)


def _is_for_cuda_graph() -> bool:
    """Its warm-up allocates from the graph's pool, and fails if a tensor of ours stays there."""
    return is_called_from("torch._inductor.cudagraph_trees")


def _form_of(named: dict[str, Any]) -> Form:
    q, k = named["query"], named["key"]
    inputs = {"q": q, "k": k, "v": named["value"]}
    mask = named.get("attn_mask", named.get("attn_bias"))
    if mask is not None:
        inputs["mask"] = mask
    facts = {
        "kind": "sdpa",
        "scale": scale_or_default(named.get("scale"), q),
        "causal": bool(named["is_causal"]),
        "dropout": float(named["dropout_p"]),
        "grouped": q.size(1) != k.size(1),
        "inCompiledCode": True,
    }
    return Form(facts, inputs)
