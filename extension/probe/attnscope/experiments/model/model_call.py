"""The model's own call, held so that a step that failed can be run once more, traced."""

from __future__ import annotations

from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.tensors.access import autocast_dtype_for
from attnscope.tracing.stack import forward_frames

_CALL = getattr(torch_api.module_call, "__code__", None)


class ModelCall(NamedTuple):
    model: nn.Module | None
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = {}
    device: torch.device = torch.device("cpu")
    autocast: torch.dtype | None = None

    @classmethod
    def around(cls, caller: FrameType, q: Tensor, latest: ModelCall | None) -> ModelCall:
        """The outermost module's call on the stack. Returns `latest` if that is the same call."""
        frame = next((f for f in reversed(forward_frames(caller)) if f.f_code is _CALL), None)
        if frame is None:
            return cls(None)
        names = frame.f_locals
        if latest is not None and latest.kwargs is names["kwargs"]:
            return latest
        return cls(names["self"], names["args"], names["kwargs"], q.device, autocast_dtype_for(q))

    def run(self) -> Tensor | None:
        """Returns its loss or, failing that, its first output that has a gradient."""
        if self.model is None:
            return None
        casts = torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None)
        with torch.enable_grad(), casts:
            returned = self.model(*self.args, **self.kwargs)
        if isinstance(returned, Mapping):
            returned = list(returned.values())
        listed = returned if isinstance(returned, (tuple, list)) else [returned]
        outputs = [each for each in listed if isinstance(each, Tensor) and each.grad_fn is not None]
        return min(outputs, key=lambda each: each.numel() > 1, default=None)
