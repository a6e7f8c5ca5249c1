import logging
import random
import sys
import threading
import time
import warnings

import pytest
import torch
from torch import nn

from attnscope.experiments import runner as runner_module
from attnscope.experiments.runner import Experiment, Runner
from attnscope.experiments.state.modules import saved_module_state
from attnscope.tracing.mode import OperationMode

ANY = Experiment("any")


@pytest.fixture
def runner():
    return Runner(OperationMode())


def raising(error):
    def work():
        raise error

    return work


@pytest.mark.parametrize("fails", [False, True])
def test_an_experiment_leaves_no_trace(runner, fails, capsys, caplog, recwarn):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
    model(torch.randn(4, 3)).square().sum().backward()

    def state():
        tensors = (*model.buffers(), *(each.grad for each in model.parameters()))
        return [each.tolist() for each in (*tensors, torch.get_rng_state())], random.getstate()

    def work():
        model(torch.randn(4, 3) + random.random()).square().sum().backward()
        print("printed")
        logging.error("logged")
        warnings.warn("warned", stacklevel=1)
        return 1 / (not fails)

    before = state()
    outcome = runner.run(ANY, work, saved=[saved_module_state(model)])
    assert (outcome.value, outcome.reason) == ((None, "raised") if fails else (1, None))
    assert state() == before
    assert (capsys.readouterr().out, caplog.records, recwarn.list) == ("", [], [])


def test_each_kind_has_its_own_time_budget(runner):
    short = Experiment("short", seconds_for_one=5, seconds_for_all=0.01)
    assert runner.run(short, dict, seconds=6).reason == "time"
    assert runner.run(short, lambda: time.sleep(0.02)).reason is None
    assert runner.run(short, dict).reason == "time"
    assert runner.run(ANY, dict).reason is None


def test_the_scripts_code_is_not_run_among_several_ranks(runner, monkeypatch):
    monkeypatch.setattr(runner_module, "own_rank", lambda: 0)
    assert runner.run(ANY, dict).reason == "ranks"
    assert runner.run(Experiment("own", runs_script_code=False), dict).reason is None


def test_only_out_of_memory_is_always_survived(runner):
    strict = Experiment("strict", expected_errors=())
    assert runner.run(strict, raising(torch.cuda.OutOfMemoryError())).reason == "memory"
    with pytest.raises(KeyError):
        runner.run(strict, raising(KeyError()))
    assert not runner.is_running


def test_a_warning_that_was_shown_is_not_shown_again(runner):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            runner.run(ANY, dict)
    assert len(shown) == 1


def test_output_comes_back_after_experiments_overlap_in_two_threads(runner):
    stdout, has_begun, may_end = sys.stdout, threading.Event(), threading.Event()
    thread = threading.Thread(
        target=runner.run, args=(ANY, lambda: (has_begun.set(), may_end.wait()))
    )
    thread.start()
    has_begun.wait()
    runner.run(ANY, lambda: (may_end.set(), thread.join()))
    assert sys.stdout is stdout
