"""Runs every experiment, so that none changes, hangs or fails the script."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Generic, Literal, NamedTuple, TypeVar

import torch

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.base.locations import describe_exception
from attnscope.experiments.state.output import hidden_output, hidden_warnings
from attnscope.experiments.state.random_state import RandomState
from attnscope.torch_api.features import Feature
from attnscope.torch_api.ranks import CollectiveStarted, own_rank, without_collectives
from attnscope.tracing import node_lines
from attnscope.tracing.inside_call import inside_call
from attnscope.tracing.mode import OperationMode

Result = TypeVar("Result")
Reason = Literal["turned-off", "ranks", "time", "memory", "trains", "raised"]
Saved = AbstractContextManager[object]

_CPU = torch.device("cpu")


class Experiment(NamedTuple):
    """One kind of experiment, and its limits. Each kind has a time budget of its own."""

    name: str
    # The script's code may print, or communicate and wait for ever for the other ranks.
    runs_script_code: bool = True
    # Among ranks, it can be ended where that code communicates, and all that it did be undone.
    may_run_on_ranks: bool = False
    seconds_for_one: float = math.inf
    seconds_for_all: float = math.inf
    needs: Feature | None = None
    # Its attention calls and backward passes are recorded as the script's are.
    is_recorded: bool = False
    # Any other exception is a failure of the probe, and is raised.
    expected_errors: tuple[type[Exception], ...] = (Exception,)


class Outcome(Generic[Result]):
    """A value, or the reason why there is none."""

    def __init__(
        self, value: Result | None = None, reason: Reason | None = None, error: Json | None = None
    ) -> None:
        self.value, self.reason, self.error = value, reason, error


class _BackwardStarted(BaseException):
    """Not an Exception, which the script's code might catch."""


@contextmanager
def isolated(random: RandomState, *saved: Saved) -> Iterator[None]:
    """Around each of an experiment's runs, where they must all start from the same state."""
    with ExitStack() as stack:
        for each in (*saved, random.rewound()):
            stack.enter_context(each)
        yield


class Runner:
    def __init__(self, mode: OperationMode) -> None:
        self._mode = mode
        self._seconds_spent: defaultdict[Experiment, float] = defaultdict(float)
        # Those that are in an experiment which is not recorded.
        self._threads: list[int] = []
        self._forbids_backward = False

    def run(
        self,
        experiment: Experiment,
        work: Callable[[], Result],
        *,
        seconds: float = 0,
        device: torch.device = _CPU,
        saved: Sequence[Saved] = (),
    ) -> Outcome[Result]:
        """`seconds` is an estimate. The random state of `device`, and `saved`, are restored."""
        if reason := self._reason_to_skip(experiment, seconds):
            return Outcome(reason=reason)
        recording = self._mode.restored() if experiment.is_recorded else self._unrecorded()
        output = hidden_output if experiment.runs_script_code else nullcontext()
        may_communicate = experiment.runs_script_code and own_rank() is not None
        is_guarded = may_communicate and not self._threads
        alone = without_collectives(lambda: self.is_running) if is_guarded else nullcontext()
        began = time.perf_counter()
        try:
            with hidden_warnings, output, isolated(RandomState(device), *saved), alone, recording:
                return Outcome(work())
        except CollectiveStarted:
            return Outcome(reason="ranks")
        except _BackwardStarted:
            return Outcome(reason="trains")
        except (torch.cuda.OutOfMemoryError, MemoryError) as error:
            return Outcome(reason="memory", error=describe_exception(error))
        except experiment.expected_errors as error:
            return Outcome(reason="raised", error=describe_exception(error))
        finally:
            self._seconds_spent[experiment] += time.perf_counter() - began

    def _reason_to_skip(self, experiment: Experiment, seconds: float) -> Reason | None:
        if experiment.needs is not None and not experiment.needs.is_on:
            return "turned-off"
        may_run_on_ranks = experiment.may_run_on_ranks and torch_api.RANKS.is_on
        if experiment.runs_script_code and own_rank() is not None and not may_run_on_ranks:
            return "ranks"
        seconds_left = experiment.seconds_for_all - self._seconds_spent[experiment]
        return "time" if seconds > min(experiment.seconds_for_one, seconds_left) else None

    @contextmanager
    def _unrecorded(self) -> Iterator[None]:
        self._threads.append(threading.get_ident())
        try:
            with inside_call(), self._mode.suspended(), node_lines.paused():
                yield
        finally:
            self._threads.remove(threading.get_ident())

    @property
    def is_running(self) -> bool:
        """Whether the caller is part of an experiment that is not recorded."""
        # Autograd runs a GPU's backward in a thread of its own.
        threads = self._threads
        return bool(threads) and (threading.get_ident() in threads or torch_api.is_in_backward())

    @contextmanager
    def forward_only(self) -> Iterator[None]:
        """Ends the experiment if the code starts a backward pass: it would then update weights."""
        self._forbids_backward = True
        try:
            yield
        finally:
            self._forbids_backward = False

    def before_backward(self) -> None:
        if self._forbids_backward:
            raise _BackwardStarted
