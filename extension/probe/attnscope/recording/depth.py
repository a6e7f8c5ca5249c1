"""What deep and light recording each provide."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from attnscope.attention_call import AttentionCall
from attnscope.recording.record import CallRecord


class OpenCall(NamedTuple):
    """A call that is about to run."""

    site: int
    # Takes the output, and autograd's sequence number from before the call.
    finish: Callable[[Tensor, int], None]
    fail: Callable[[Exception], None]
    # In a deep step: its id in the log, and whether its tensors are being stored.
    call_id: int | None = None
    is_kept: bool = False


class Returned(NamedTuple):
    call_id: int
    is_kept: bool
    out: Tensor


class Depth(Protocol):
    """How calls are recorded in one step. No method raises for a failure of the probe's."""

    def begin(self, call: AttentionCall, caller: FrameType) -> OpenCall | None: ...
    def add_finished(self, record: CallRecord) -> None: ...
    def run_backward(self, outputs: object, backward: Callable[[], Any]) -> Any: ...
    def after_backward(self) -> None: ...
