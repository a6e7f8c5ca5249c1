"""Hides what an experiment prints, logs and warns."""

from __future__ import annotations

import io
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout

_hidden_streams: list[object] = []


class _SharedByThreads:
    """Keeps a process-wide context entered while any thread is inside, in whatever order."""

    def __init__(self, context: Callable[[], Iterator[None]]) -> None:
        self._context = contextmanager(context)
        self._lock, self._stack, self._count = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._count == 0:
                self._stack.enter_context(self._context())
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if self._count == 0:
                self._stack.close()


@_SharedByThreads
def hidden_warnings() -> Iterator[None]:
    """Not by `catch_warnings`, after which Python shows the script's earlier warnings again."""
    filters = warnings.filters
    warnings.filters = [("ignore", None, Warning, None, 0)]
    yield
    warnings.filters = filters


@_SharedByThreads
def hidden_output() -> Iterator[None]:
    """Not stderr: a library that is first imported meanwhile would keep the replacement."""
    disabled = logging.root.manager.disable
    logging.disable()
    _hidden_streams.append(sys.stdout)
    with redirect_stdout(io.StringIO()):
        yield
    _hidden_streams.pop()
    logging.disable(disabled)


def is_standard_stream(value: object) -> bool:
    return value in (sys.stdout, sys.stderr, *_hidden_streams)
