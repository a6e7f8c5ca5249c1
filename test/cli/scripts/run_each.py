"""Runs scripts in forks, to spare each the import of torch. Prints their statuses and output."""

import json
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401 (nested tensors import it)


def run(script, log):
    sys.stdout = sys.stderr = log.open("w", buffering=1)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    sys.exit(0)


def outcome_of(script):
    log = Path(f"{script}.log")
    pid = os.fork()
    if pid == 0:
        try:
            run(script, log)
        except SystemExit as stop:
            os._exit(stop.code)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return {"status": status, "output": log.read_text()}


print(json.dumps([outcome_of(script) for script in sys.argv[1:]]))
