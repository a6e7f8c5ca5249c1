"""What is known about the script's tensors. hooks/operations.py keeps it up to date."""

from __future__ import annotations

import torch

from attnscope.tracing.lineage import Lineages
from attnscope.tracing.nonfinite_results import NonfiniteResults
from attnscope.tracing.view_history import ViewHistories
from attnscope.tracing.writes import Writes


class Tracer:
    def __init__(self) -> None:
        self.lineages = Lineages()
        self.nonfinite_results = NonfiniteResults()
        self.writes = Writes()
        self.view_histories = ViewHistories()
        self.empties_in_backward = 0
        self.has_seen_float16 = False
        # While a kernel's forward runs: the names of its operations, and their operands' dtypes.
        self.kernel_operations: set[str | torch.dtype] | None = None
