"""The files of one process. No failure to write them ever reaches the script."""

from __future__ import annotations

import functools
import itertools
import json
import os
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from attnscope.base.fields import Json, present
from attnscope.base.printing import say
from attnscope.base.settings import Settings

TEST_VARIABLE = "ATTNSCOPE_TEST"
_RUNNING_BYTES = 128
IDLE_FLIGHT = b"{}".ljust(_RUNNING_BYTES)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)


class EventLog:
    """Writes each event as one whole line, unbuffered, so that a crash leaves the log readable."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # After a failed write the log ends in a partial line, so nothing may be appended.
        self._has_ended = False
        # The running test, and the process that runs it. The test started any other process.
        self._test, self._test_runner = os.environ.get(TEST_VARIABLE), 0
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._events: int | None = None
        self._running: int | None = None
        self._counts: int | None = None
        self._counts_length = 0
        self._test_is_unwritten = False
        self._lock = threading.RLock()
        # The threads that have made an attention call.
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.folder = self._settings.capture

    @property
    def is_open(self) -> bool:
        return self._events is not None and not self._has_ended

    def open(self, *, is_first: bool = False) -> None:
        """`write` also calls this, so that data-loader workers that log nothing leave no folder."""
        with self._lock:
            if self._events is not None or self._has_ended:
                return
            try:
                self.folder = _new_folder(self._settings.capture / "processes")
                # Written now, so that its disk space is allocated if the disk fills up later.
                self._running = os.open(self.folder / "flight.json", _NEW_FILE, 0o644)
                self.mark_idle()
                self._events = os.open(self.folder / "events.jsonl", _NEW_FILE, 0o644)
            except OSError as error:
                self._give_up(error)
            self._append(
                "start",
                python=sys.executable,
                pythonVersion=sys.version.split()[0],
                pid=os.getpid(),
                watch=self._settings.is_watch or None,
                isFirst=is_first or None,
                recordsEnd=not _is_daemon() or None,
                startedByTest=None if self._test_runner == os.getpid() else self._test,
            )

    def write(self, event: str, **fields: object) -> None:
        with self._lock:
            self.open()
            if self._test_is_unwritten:
                self._test_is_unwritten = False
                self._append("test", name=self._test)
            if event == "call":
                self.threads.add(threading.current_thread())
            self._append(event, **fields)

    def _append(self, event: str, **fields: object) -> None:
        line = (json.dumps({"event": event, **present(fields)}, allow_nan=False) + "\n").encode()
        try:
            while line and self._events is not None and not self._has_ended:
                line = line[os.write(self._events, line) :]
        except OSError as error:
            self._give_up(error)

    def begin_test(self, name: str) -> None:
        """A test that has nothing to record leaves no event."""
        self._test, self._test_runner, self._test_is_unwritten = name, os.getpid(), True

    def end_test(self, counts: Json, exception: Json | None) -> None:
        if exception is not None or not self._test_is_unwritten:
            self.write("test-end", **counts, exception=exception)
        self._test, self._test_is_unwritten = None, False

    def write_counts(self, counts: Json) -> None:
        """Overwritten in place, which is quick enough for every step."""
        if not self.is_open:
            return
        text = json.dumps(counts).encode().ljust(self._counts_length)
        self._counts_length = len(text)
        with suppress(OSError):
            if self._counts is None:
                self._counts = os.open(self.folder / "counts.json", _NEW_FILE, 0o644)
            _write_at(self._counts, text, 0)

    def replace(self, name: str, content: Json) -> None:
        """A reader finds the old file or the new one, whole."""
        if self.is_open:
            partial = self.folder / f"{name}.new"
            with suppress(OSError):
                partial.write_text(json.dumps(content, allow_nan=False, separators=(",", ":")))
                partial.replace(self.folder / name)

    def mark_running(self, site: int, step: int, phase: bytes) -> None:
        """Names the call that is about to run, in case the process does not survive it."""
        text = b'{"site":%d,"step":%d,"phase":"%b"}' % (site, step, phase)
        self.overwrite_flight(text.ljust(_RUNNING_BYTES))

    def mark_idle(self, step: int = 0) -> None:
        self.overwrite_flight((b'{"step":%d}' % step).ljust(_RUNNING_BYTES))

    def close(self) -> None:
        with self._lock:
            self._has_ended = True
            for descriptor in (self._events, self._running, self._counts):
                if descriptor is not None:
                    os.close(descriptor)
            self._events = self._running = self._counts = None

    def overwrite_flight(self, text: bytes) -> None:
        """`text` has the file's whole length."""
        if self._running is None or self._has_ended:
            return
        try:
            _write_at(self._running, text, 0)
        except OSError as error:
            self._running = None
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        reason = (error.strerror or "it could not be written")[:100]
        self.overwrite_flight(json.dumps({"lost": reason}).encode().ljust(_RUNNING_BYTES))
        if not self._has_ended:
            say(f"recording has stopped ({reason}), and the script goes on.")
        self._has_ended = True


def _is_daemon() -> bool:
    """The workers of a pool or a DataLoader are killed once they are no longer needed."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and bool(multiprocessing.current_process().daemon)


@functools.cache
def flight_in(site: int, phase: bytes) -> bytes:
    """With no step, which `watch` has in `counts.json`, so that it need be made only once."""
    return (b'{"site":%d,"phase":"%b"}' % (site, phase)).ljust(_RUNNING_BYTES)


def _seek_and_write(descriptor: int, text: bytes, position: int) -> int:
    os.lseek(descriptor, position, os.SEEK_SET)
    return os.write(descriptor, text)


_write_at = _seek_and_write if sys.platform == "win32" else os.pwrite


def _new_folder(parent: Path) -> Path:
    """Processes on different nodes can have the same id."""
    rank = os.environ.get("RANK", "")
    name = f"rank{rank}-{os.getpid()}" if rank.isdigit() else str(os.getpid())
    parent.mkdir(parents=True, exist_ok=True)
    for folder in (parent / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1)):
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
