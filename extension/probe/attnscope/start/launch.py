"""Starts recording in a fresh interpreter, and records how it ends."""

from __future__ import annotations

import atexit
import functools
import importlib.machinery
import importlib.util
import os
import sys
import traceback

from attnscope import setting_aside
from attnscope.base.imports import after_import
from attnscope.base.printing import say
from attnscope.base.settings import Settings, settings_in
from attnscope.capture.log import EventLog
from attnscope.capture.sources import record_loaded_sources
from attnscope.recording import suites
from attnscope.start.copies import use_copies
from attnscope.start.exits import record_end
from attnscope.start.interrupts import allow_orderly_stop
from attnscope.start.other_nodes import forward_settings

FIRST_PROCESS = "ATTNSCOPE_FIRST_PROCESS"


# An installed probe and the engine's can both be on PYTHONPATH.
_own_folders: list[str] = []


def start_as_sitecustomize(file: str) -> None:
    if not _own_folders and (settings := settings_in()):
        _start(settings)
    _own_folders.append(os.path.dirname(os.path.abspath(file)))
    _run_shadowed_sitecustomize()


def _start(settings: Settings) -> None:
    log = EventLog(settings)
    # After exec, the first process is still the first.
    is_first = os.environ.get(FIRST_PROCESS) in (None, str(os.getpid()))
    if settings.has_real_writes and not settings.is_standalone:
        allow_orderly_stop(settings.capture, is_first=is_first)
    if is_first:
        os.environ[FIRST_PROCESS] = str(os.getpid())
        log.open(is_first=True)
    if not settings.has_real_writes:
        _set_writes_aside(log, settings)
        use_copies(settings.capture)
    record_loaded_sources(settings.capture)
    after_import("torch", lambda _: _attach_to_torch(log, settings))
    forward_settings()
    record_end(log)
    suites.follow(log)


def _set_writes_aside(log: EventLog, settings: Settings) -> None:
    try:
        setting_aside.start(settings.capture)
    except Exception as error:
        # Python would print an error in sitecustomize and run the script, with nothing protected.
        log.write("probe-error", message=traceback.format_exc())
        say(setting_aside.NOT_RUN.format(error))
        os._exit(2)


def _run_shadowed_sitecustomize() -> None:
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) not in _own_folders]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _attach_to_torch(log: EventLog, settings: Settings) -> None:
    try:
        from attnscope import torch_api
        from attnscope.start.probe import Probe

        if settings.on_cpu and torch_api.ON_CPU.is_on:
            from attnscope.on_cpu import redirect

            redirect(functools.cache(lambda kind: log.write("redirected", kind=kind)))
        atexit.register(Probe(log, settings).finish_run)
    except Exception as error:
        log.write("probe-error", message=traceback.format_exc())
        say(f"the probe could not start ({error}), and the script goes on.")
