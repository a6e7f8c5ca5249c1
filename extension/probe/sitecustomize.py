"""Starts the probe in any interpreter that has this folder on PYTHONPATH.

Python imports this module before the script, so the script keeps its own `__main__`, arguments
and tracebacks, and the user installs nothing.
"""

import importlib.machinery
import importlib.util
import os
import sys

from attnscope.launch import start_from_environment


def _run_shadowed_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


start_from_environment()
_run_shadowed_sitecustomize()
