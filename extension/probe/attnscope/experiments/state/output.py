"""Hides what an experiment prints, logs and warns."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

_hidden_streams: list[object] = []


@contextmanager
def hidden_output() -> Iterator[None]:
    """Not stderr: a library that is first imported meanwhile would keep the replacement."""
    disabled = logging.root.manager.disable
    logging.disable()
    _hidden_streams.append(sys.stdout)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        _hidden_streams.pop()
        logging.disable(disabled)


def is_standard_stream(value: object) -> bool:
    return value in (sys.stdout, sys.stderr, *_hidden_streams)
