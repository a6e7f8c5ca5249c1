"""Runs scripts under the probe, each in a fork, and prints their process ids and exit statuses.

Usage: run.py [--cuda] SOURCE... A source is a script's path, `module.function`, or a module, for
all its `faulty_`, `healthy_` and `unexplained_` functions. Forking spares each the import of torch.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import sys
import traceback
import warnings

import torch
import torch._dynamo

KINDS = ("faulty_", "healthy_", "unexplained_")


def names_in(source):
    if "." in source:
        return [source]
    return [
        f"{source}.{name}"
        for name in vars(importlib.import_module(source))
        if name.startswith(KINDS)
    ]


def variant_named(name):
    if name.endswith(".py"):
        return lambda: runpy.run_path(name, run_name="__main__")
    module, function = name.split(".")
    return getattr(importlib.import_module(module), function)


def run(name, on_cuda):
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if on_cuda:  # CUDA is first touched after the fork, as it must be
        torch.set_default_device("cuda")
    status = 0
    try:
        variant = variant_named(name)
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
on_cuda = sys.argv[1] == "--cuda"
if on_cuda and sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]  # the modules beside this file are written for the CPU
ran = {}
for source in sys.argv[1 + on_cuda :]:
    for name in names_in(source):
        gc.freeze()  # or each fork's collector would copy every page
        pid = os.fork() or run(name, on_cuda)
        ran[name] = {"pid": pid, "status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}
print(json.dumps(ran))
