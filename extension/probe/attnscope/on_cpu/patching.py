"""The ways in which this package changes one of PyTorch's functions."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from attnscope.base.patching import Function
from attnscope.torch_api import internals

Note = Callable[[str], None]
Arguments = dict[str, Any]

# These get the real answer, since they would use the driver if told of a GPU.
_USE_THE_DRIVER = ("torch", "triton", "xformers", "attnscope")


def rewrite(owner: object, name: str, change: Callable[[Arguments], None]) -> Function:
    """Lets `change` edit the arguments of `owner.name`, by name and with defaults filled in."""
    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def rewritten(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        change(bound.arguments)
        return original(*bound.args, **bound.kwargs)

    setattr(owner, name, rewritten)
    return rewritten


def replace(
    owner: object, name: str, note: Note, answer: Function, for_libraries: Function | None = None
) -> None:
    """Replaces `owner.name`, if this release has it. Libraries get `for_libraries`, if given."""
    if not hasattr(owner, name):
        return

    @functools.wraps(getattr(owner, name))
    def stub(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__") or ""
        if (
            caller.partition(".")[0] in _USE_THE_DRIVER
            and caller != internals.DYNAMO_CONSTANT_FOLDING
        ):
            return (for_libraries or answer)(*args, **kwargs)
        note("stub")
        return answer(*args, **kwargs)

    setattr(owner, name, stub)


def always(value: object) -> Function:
    return lambda *_, **__: value
