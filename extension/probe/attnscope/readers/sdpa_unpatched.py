"""`scaled_dot_product_attention`, through a reference that was taken before it was patched."""

from __future__ import annotations

from typing import Any

import torch

from attnscope.readers.context import Compute, ReaderContext
from attnscope.readers.sdpa import NAME
from attnscope.tracing.operation import Operation


def install(context: ReaderContext) -> None:
    # The script may go on to replace it, and call the original from its own function.
    patched = torch.nn.functional.scaled_dot_product_attention

    def read(op: Operation, compute: Compute) -> Any:
        """The patched function hides its own call from the readers of operations."""
        if op.name != NAME or op.operator is not None:
            return compute()
        return patched(*op.args, **op.kwargs)

    context.operation_readers.append(read)
