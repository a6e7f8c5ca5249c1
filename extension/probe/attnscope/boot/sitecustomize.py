"""Starts the probe in any interpreter that has this folder on PYTHONPATH.

Python imports this module before the script, so the script keeps its own `__main__`, arguments
and tracebacks, and its workers are recorded too.
"""

import sys
from pathlib import Path

# A launcher may start another interpreter than the one that the package is installed for.
sys.path.append(str(Path(__file__).parents[2]))
try:
    from attnscope.start.launch import start_as_sitecustomize
finally:
    sys.path.pop()

start_as_sitecustomize(__file__)
