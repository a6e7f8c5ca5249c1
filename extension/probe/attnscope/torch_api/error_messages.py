"""Reads numbers that only an error's message has. extension/errors/ classifies errors."""

from __future__ import annotations

import math
import re

from attnscope.base.fields import Json

_INPLACE_WRITE = re.compile(
    r"\[([\d, ]*)\]\].* is at version \d+; expected version (\d+)", re.DOTALL
)
_OVERFLOW = re.compile(r"out of resource: ([^,]*?),? Required: (\d+),? Hardware limit: ?(\d+)")


def overwritten_tensor_in(error: BaseException) -> tuple[int, int] | None:
    """The number of elements and the version of a saved tensor that was modified in place."""
    found = _INPLACE_WRITE.search(str(error))
    if found is None:
        return None
    return math.prod(map(int, re.findall(r"\d+", found[1]))), int(found[2])


def exceeded_resource_in(error: BaseException) -> Json | None:
    found = _OVERFLOW.search(str(error))
    if found is None:
        return None
    # PyTorch's own launcher names the kernel there, and checks only shared memory.
    resource = found[1] if found[1] in ("tensor memory", "threads") else "shared memory"
    return {"resource": resource, "required": int(found[2]), "limit": int(found[3])}
