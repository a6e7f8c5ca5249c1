"""What the editor has the debugger evaluate. It is run by its path, so nothing is installed."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def _own_probe() -> Iterator[None]:
    """The program may have imported another release of the probe, and must keep that one."""

    def take_out() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] == "attnscope"]
        return {name: sys.modules.pop(name) for name in names}

    folder, theirs = str(Path(__file__).parents[2]), take_out()
    sys.path.insert(0, folder)
    # `catch_warnings` would have the program's earlier warnings shown again.
    filters, warnings.filters = warnings.filters, [("ignore", None, Warning, None, 0)]
    try:
        yield
    finally:
        warnings.filters = filters
        sys.path.remove(folder)
        take_out()
        sys.modules.update(theirs)


def answer(encoded: str, *values: Any) -> None:
    """The answer goes in a file, since debuggers shorten long results."""
    request = json.loads(encoded)
    if "torch" not in sys.modules:
        reply = {"refused": "the program has not imported torch"}
    else:
        with _own_probe():
            from attnscope.paused.questions import reply_to

            reply = reply_to(request, values)
    Path(request["reply"]).write_text(json.dumps(reply, allow_nan=False), encoding="utf-8")
