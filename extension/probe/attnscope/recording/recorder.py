"""What the parts of the probe share within one process."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from attnscope.attention_call import SdpaArguments
from attnscope.base.printing import say
from attnscope.base.settings import Settings
from attnscope.capture.log import EventLog
from attnscope.recording.heads.health import HeadHealth
from attnscope.recording.keeping import KeepingPolicy
from attnscope.recording.sites import Sites
from attnscope.recording.steps import Steps
from attnscope.recording.token_texts import TokenTexts
from attnscope.tensors.access import unobserved
from attnscope.torch_api.ranks import own_rank
from attnscope.tracing.tracer import Tracer

_MAX_POSTPONED = 256
_MAX_OWN_FAILURES = 20
_MAX_WRITTEN_ONCE = 2000


class Guard(unobserved):
    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> bool:
        super().__exit__(kind, *rest)
        has_failed = kind is not None and issubclass(kind, Exception)
        if has_failed:
            self._on_failure()
        return has_failed


class Recorder:
    def __init__(self, log: EventLog, settings: Settings, steps: Steps) -> None:
        self.log, self.settings, self.steps = log, settings, steps
        self.sites = Sites(log)
        steps.weights.of_models = self.sites.parameters
        self.heads = HeadHealth(log, settings, steps, self.sites)
        steps.on_step_end, steps.on_step_start = self._write_heads, self.heads.begin_step
        self.policy = KeepingPolicy(settings.budget_bytes)
        self.tracer = Tracer()
        self.token_texts = TokenTexts()
        self.call_ids = itertools.count()
        self.call_order = itertools.count()
        self.layout_ids = itertools.count()
        # A site and its call, to try on the math backend if a derivative turns out to be missing.
        self.latest_with_backward: tuple[int, SdpaArguments | None] | None = None
        # Hand-written attention and the script's own kernels are recognised by their operations.
        self.needs_operations = False
        # While `compare` follows the script's forward passes.
        self.keeps_every_call = False
        self._postponed: list[Callable[[], None]] = []
        self._written: set[str] = set()
        self._own_failures = 0

    def start_over(self) -> None:
        """Each test of a suite has its own steps, sites and failures."""
        self.steps.start_over()
        self.sites.start_over()
        self.heads.start_over()
        self.policy.forget_failure_counts()
        self.latest_with_backward = None
        self._written.clear()
        self.log.mark_idle()

    def _write_heads(self) -> None:
        if self.heads.has_measurements:
            # After a CUDA error, which is reported as the script's, nothing can be read.
            with self.guarded(), suppress(RuntimeError):
                self.heads.end_step()

    def write_once(self, event: str, **fields: object) -> None:
        key = repr((event, fields))
        if key not in self._written and len(self._written) < _MAX_WRITTEN_ONCE:
            self._written.add(key)
            self.log.write(event, **fields)

    def postpone(self, write: Callable[[], None]) -> None:
        """For facts that are complete only when the forward pass is."""
        if len(self._postponed) >= _MAX_POSTPONED:
            self.write_postponed()
        self._postponed.append(write)

    def write_postponed(self) -> None:
        postponed, self._postponed = self._postponed, []
        for write in postponed:
            with self.recording():
                write()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Hides the probe's own work from the script, and logs any exception that it raises."""
        with self.guarded():
            self.write_once("torch", version=str(torch.__version__))
            if (rank := own_rank()) is not None:
                self.write_once("rank", rank=rank, of=torch.distributed.get_world_size())
            yield

    def guarded(self) -> Guard:
        """As `recording`, but cheaper: it logs no version or rank."""
        return Guard(self.note_own_failure)

    def note_own_failure(self) -> None:
        self._own_failures += 1
        trace = traceback.format_exc()
        if self._own_failures <= _MAX_OWN_FAILURES:
            self.write_once("probe-error", message=trace)
        if self._own_failures == 1:
            say(f"the probe failed ({trace.splitlines()[-1]}), and the script goes on.")
