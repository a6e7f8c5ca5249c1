"""This process's place in a distributed job."""

from __future__ import annotations

import torch


def own_rank() -> int | None:
    """None if it trains alone."""
    distributed = torch.distributed
    is_joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_rank() if is_joined and distributed.get_world_size() > 1 else None
