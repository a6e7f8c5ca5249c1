"""IPython shows a cell's exception in place of raising it, also for magics such as `%%capture`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from attnscope.notebook.cells import Shell

_METHODS = ("showtraceback", "showsyntaxerror", "showindentationerror")


@contextmanager
def shown_errors(shell: Shell) -> Iterator[list[BaseException]]:
    """Lists them. An exit, which is how the probe stops a cell, is listed and not shown."""
    errors: list[BaseException] = []

    def noting(show: Any) -> Any:
        def note(*args: Any, **kwargs: Any) -> None:
            error = sys.exc_info()[1]
            if error is not None and not any(error is each for each in errors):
                errors.append(error)
            if not isinstance(error, SystemExit):
                show(*args, **kwargs)

        return note

    own = {name: vars(shell)[name] for name in _METHODS if name in vars(shell)}
    for name in _METHODS:
        setattr(shell, name, noting(getattr(shell, name)))
    warnings.filterwarnings("ignore", "To exit: use 'exit'")
    try:
        yield errors
    finally:
        for name in _METHODS:
            delattr(shell, name)
        shell.__dict__.update(own)
