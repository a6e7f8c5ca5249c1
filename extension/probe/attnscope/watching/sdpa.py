"""`F.scaled_dot_product_attention` in a light step: its arguments are held unread."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.attention import AttentionCalls
from attnscope.form import form_of
from attnscope.graph import CallGraph, next_sequence_number
from attnscope.random_state import GeneratorState
from attnscope.readers import sdpa
from attnscope.recorder import Recorder
from attnscope.request import Request, autocast_dtype_for, sources_of
from attnscope.tensors import bytes_behind, is_plain
from attnscope.watching.calls import WatchedCalls
from attnscope.watching.watched_call import WatchedCall
from attnscope.wrapping import Function

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class WatchedSdpa:
    def __init__(self, recorder: Recorder, calls: AttentionCalls, watched: WatchedCalls) -> None:
        self._recorder, self._calls, self._watched = recorder, calls, watched

    @staticmethod
    def takes(args: tuple[Any, ...]) -> bool:
        """Any other call goes the long way, through its request."""
        return len(args) >= 3 and is_plain(args[0]) and is_plain(args[1]) and is_plain(args[2])

    def run(
        self, original: Function, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType
    ) -> Any:
        q, k, v = args[:3]
        mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
        is_learned = getattr(mask, "requires_grad", False)
        if not (q.numel() and k.numel()):
            return original(*args, **kwargs)
        if mask is not None and not is_plain(mask):  # such as CausalBias, which calls again
            return original(*args, **kwargs)
        recorder = self._recorder
        log, step = recorder.log, recorder.steps.current
        try:
            dropout = args[4] if len(args) > 4 else kwargs.get("dropout_p")
            state = GeneratorState(q.device) if dropout else None
            read = partial(_read, (args, kwargs), autocast_dtype_for(q), state)
            site = self._watched.site_of(caller, sdpa.NAME)
            call = self._watched.begin(
                site, lambda: form_of(read()), q, k, bytes_behind(mask), caller, (q, k, v, mask)
            )
            first_sequence_number = next_sequence_number((q, k, v))
        except Exception:
            recorder.note_own_failure()
            return original(*args, **kwargs)
        log.fly(site, step, b"forward")
        try:
            out = original(*args, **kwargs)
        except Exception as error:
            with recorder.guarded():
                self._calls.note_raise(call, read(), error)
            raise
        finally:
            log.land(step)
        try:
            node = out.grad_fn
            if node is None or not torch_api.GRADIENTS.is_on:
                self._watched.finish_without_graph(call, out)
            elif type(node).__name__.startswith("ScaledDotProduct") and not is_learned:
                self._watched.finish_fused(call, out, node)
            else:
                tensors = {"q": q, "k": k, "v": v, **({"mask": mask} if is_learned else {})}
                self._finish(call, tensors, out, CallGraph(node, first_sequence_number))
        except Exception:
            recorder.note_own_failure()
        return out

    def _finish(
        self, call: WatchedCall, tensors: dict[str, Any], out: Tensor, graph: CallGraph
    ) -> None:
        call.backend = graph.backend
        sources = [each for each in sources_of(tensors) if each.tensor.requires_grad]
        self._watched.finish(call, out, out, graph, sources)


def _read(
    arguments: Arguments, autocast: torch.dtype | None, state: GeneratorState | None
) -> Request:
    """As it would have been read at the time of the call."""
    with state.rewound() if state else nullcontext():
        request = sdpa.read_as_cast(*arguments, autocast)
    if request is None:
        raise TypeError("the arguments are not scaled_dot_product_attention's")
    request.grad_enabled = True
    del request.facts["enabled"]  # the script's sdpa_kernel has ended by now
    return request
