"""Runs each `module.function` named in a process of its own, and prints its id and exit status.

Forking spares each the import of torch. CUDA is first touched after the fork, as it must be.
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


def run(name):
    module, function = name.split(".")
    torch.set_default_device("cuda")
    status = 0
    try:
        variant = getattr(importlib.import_module(module), function)
        torch.manual_seed(0)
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
for name in sys.argv[1:]:
    pid = os.fork() or run(name)
    ran[name] = {"pid": pid, "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}
print(json.dumps(ran))
