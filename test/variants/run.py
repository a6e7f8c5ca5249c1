"""Runs each `faulty_`, `healthy_` and `unexplained_` function of a module in a process of its own.

Forking spares each the import of torch. Prints every function's process id and exit status.
"""

import atexit
import importlib
import json
import os
import sys
import traceback
import warnings

import torch
import torch._dynamo


def run(variant):
    torch.manual_seed(0)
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


warnings.simplefilter("ignore")
ran = {}
for module in sys.argv[1:]:
    for name, variant in vars(importlib.import_module(module)).items():
        if name.startswith(("faulty_", "healthy_", "unexplained_")):
            pid = os.fork() or run(variant)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            ran[f"{module}.{name}"] = {"pid": pid, "status": status}
print(json.dumps(ran))
