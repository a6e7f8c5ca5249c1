"""`with attnscope.watch():`, for a notebook or a part of a script."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attnscope.base.locations import describe_exception
from attnscope.base.printing import say
from attnscope.base.settings import Settings, settings_in
from attnscope.capture.log import EventLog

_active: list[Path] = []


@contextmanager
def watch(
    out: str | os.PathLike[str] | None = None,
    *,
    steps: int | None = None,
    check: bool = False,
    budget_mb: float | None = None,
    tokens: bool = False,
    tensorboard: str | os.PathLike[str] | None = None,
    health_every: int | None = None,
) -> Iterator[Path]:
    """Records the attention inside the block, and yields the capture's folder.

    Raises FloatingPointError where NaN or Inf ends the training. With `steps`, the block is left
    after that many. `check` traces every step deeply, which is slower. `tokens` also records the
    model's raw inputs. Each head's health is measured at every `health_every` steps, and written
    to the folder `tensorboard`.
    """
    outer = settings_in()
    if outer or _active:  # the whole run is being recorded already
        yield outer.capture if outer else _active[0]
        return
    for name, count in (("steps", steps), ("health_every", health_every)):
        if count is not None and count < 1:
            raise ValueError(f"{name} must be 1 or more")
    # Imported here, since every probed process imports this module as it starts.
    from attnscope.capture.folder import is_first_rank, new_capture
    from attnscope.recording.stopping import Stopped

    capture = new_capture(out, [sys.executable, *sys.argv])
    settings = Settings(
        capture,
        is_watch=not check,
        steps=steps,
        compile="keep",
        budget_mb=budget_mb,
        is_standalone=True,
        keeps_tokens=tokens,
        tensorboard=None if tensorboard is None else Path(tensorboard).absolute(),
        health_every=health_every,
    )
    if is_first_rank():
        say(f"recording into {capture}")
    try:
        with recording(settings):
            yield capture
    except Stopped as stop:
        if stop.code:
            raise FloatingPointError(f"NaN or Inf in training. The capture is {capture}") from None


def is_recording() -> bool:
    return bool(_active)


@contextmanager
def recording(settings: Settings) -> Iterator[None]:
    """Attaches the probe to a process that is already running, and detaches it again."""
    from attnscope.recording.stopping import Stopped
    from attnscope.start.probe import Probe

    log = EventLog(settings)
    log.open(is_first=True)
    probe = Probe(log, settings, is_in_block=True)
    _active.append(settings.capture)
    exception = None
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        exception = describe_exception(error)
        raise
    except SystemExit as error:
        is_failure = error.code not in (None, 0) and not isinstance(error, Stopped)
        exception = describe_exception(error) if is_failure else None
        raise
    finally:
        _active.clear()
        try:
            probe.finish_run()
        finally:  # the last experiments may be interrupted
            probe.detach()
        log.write("end", exception=exception)
        log.close()
