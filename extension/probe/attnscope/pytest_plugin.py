"""The hooks by which pytest tells the probe which test is running."""

from __future__ import annotations

from typing import Any

from attnscope.recording import suites


def pytest_configure() -> None:
    suites.withdraw_plugin_request()
    suites.begin_suite()


def pytest_runtest_logstart(nodeid: str) -> None:
    suites.begin_test(nodeid)


def pytest_exception_interact(call: Any) -> None:
    """Not called for a skip or an expected failure."""
    suites.note_failure(call.excinfo.value)


def pytest_runtest_logfinish() -> None:
    suites.end_test()
