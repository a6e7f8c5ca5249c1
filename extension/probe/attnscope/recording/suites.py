"""Follows pytest and unittest, so that each test is recorded as a run of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from attnscope.base.fields import Json
from attnscope.base.imports import after_import
from attnscope.base.locations import describe_exception
from attnscope.base.patching import Function, patch
from attnscope.capture.log import TEST_VARIABLE, EventLog

_PLUGINS = "PYTEST_PLUGINS"
_PLUGIN = "attnscope.pytest_plugin"


class _Suite:
    log: EventLog | None = None
    is_running = has_run_tests = False
    test: str | None = None
    failure: Json | None = None
    # Ends the current run, and returns its step counts.
    end_run: Callable[[], Json] = dict
    begin_run: Callable[[], object] = dict


_suite = _Suite()


def follow(log: EventLog) -> None:
    _suite.log = log
    # A script that a test starts is part of that test.
    _suite.is_running = TEST_VARIABLE in os.environ
    after_import("pytest", lambda _: _request_plugin())
    after_import("unittest", _patch_unittest)


def divide_runs(end_run: Callable[[], Json], begin_run: Callable[[], None]) -> None:
    _suite.end_run, _suite.begin_run = end_run, begin_run


def is_running() -> bool:
    return _suite.is_running


def has_run_tests() -> bool:
    return _suite.has_run_tests


def begin_suite() -> None:
    _suite.is_running = True


def begin_test(name: str) -> None:
    if _suite.log is None:
        return
    _suite.end_run()
    _suite.is_running = _suite.has_run_tests = True
    _suite.test, _suite.failure = name, None
    os.environ[TEST_VARIABLE] = name
    _suite.log.begin_test(name)
    _suite.begin_run()


def note_failure(error: BaseException) -> None:
    _suite.failure = _suite.failure or describe_exception(error)


def end_test() -> None:
    if _suite.log is None or _suite.test is None:
        return
    _suite.log.end_test(_suite.end_run(), _suite.failure)
    _suite.test = None
    os.environ.pop(TEST_VARIABLE, None)
    _suite.begin_run()


def _request_plugin() -> None:
    os.environ[_PLUGINS] = ",".join(filter(None, [os.environ.get(_PLUGINS), _PLUGIN]))


def withdraw_plugin_request() -> None:
    """A pytest that a test starts may not be able to import the probe."""
    others = [name for name in os.environ.pop(_PLUGINS, "").split(",") if name not in ("", _PLUGIN)]
    if others:
        os.environ[_PLUGINS] = ",".join(others)


def _patch_unittest(unittest: ModuleType) -> None:
    patch(unittest.TestCase, "run", _run_test)
    for name in ("addError", "addFailure"):
        patch(unittest.TestResult, name, _add_failure)


def _run_test(run: Function, case: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _suite.test is not None:  # pytest is running it
        return run(case, *args, **kwargs)
    begin_test(case.id())
    try:
        return run(case, *args, **kwargs)
    finally:
        end_test()


def _add_failure(add: Function, result: Any, test: Any, err: Any) -> None:
    note_failure(err[1])
    add(result, test, err)
