"""Runs each `faulty_`, `healthy_` and `unexplained_` function of a module in a process of its own,
or each script that is named by its path.

Forking spares each the import of torch. Prints every function's process id and exit status.
"""

import atexit
import importlib
import json
import os
import runpy
import sys
import traceback
import warnings
from functools import partial

import torch
import torch._dynamo


def run(variant):
    torch.manual_seed(0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    status = 0
    try:
        variant()
    except SystemExit:
        pass
    except Exception as error:
        traceback.print_exc()
        sys.last_value, status = error, 1
    atexit._run_exitfuncs()
    os._exit(status)


def variants_in(source):
    if source.endswith(".py"):
        return {source: partial(runpy.run_path, source, run_name="__main__")}
    return {
        f"{source}.{name}": variant
        for name, variant in vars(importlib.import_module(source)).items()
        if name.startswith(("faulty_", "healthy_", "unexplained_"))
    }


warnings.simplefilter("ignore")
ran = {}
for source in sys.argv[1:]:
    for name, variant in variants_in(source).items():
        pid = os.fork() or run(variant)
        ran[name] = {"pid": pid, "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}
print(json.dumps(ran))
