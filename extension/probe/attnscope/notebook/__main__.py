"""`python -m attnscope.notebook FILE [ARG...]`: runs a notebook's cells as a kernel would."""

from __future__ import annotations

import atexit
import os
import sys
import tempfile
from contextlib import ExitStack
from typing import NoReturn

from attnscope.base.printing import say
from attnscope.notebook.cells import CellNames, Shell, naming_lines
from attnscope.notebook.errors import shown_errors
from attnscope.notebook.ipynb import NotebookError, read_notebook

# The probe names lines until the process has ended, so this is never closed.
_until_exit = ExitStack()


def _new_shell() -> Shell:
    from IPython.core.interactiveshell import InteractiveShell  # type: ignore[import-not-found]
    from traitlets.config import Config  # type: ignore[import-not-found]

    class NotebookShell(InteractiveShell):  # type: ignore[misc]
        system = InteractiveShell.system_raw

        def enable_gui(self, gui: str | None = None) -> None:
            """`%matplotlib` calls it. No event loop is run."""

        def ask_exit(self) -> NoReturn:
            raise SystemExit

    # As in a kernel, `plt.show()` must not wait for a window to be closed.
    os.environ.setdefault("MPLBACKEND", "agg")
    folder = tempfile.TemporaryDirectory(prefix="attnscope-ipython-")
    config = Config({"HistoryManager": {"enabled": False}})
    shell = NotebookShell.instance(
        config=config, ipython_dir=_until_exit.enter_context(folder), colors="nocolor"
    )
    atexit.register(folder.cleanup)
    # It would delete the model before the probe's last experiments.
    atexit.unregister(shell.atexit_operations)
    return shell


def _end_with(error: BaseException | None) -> None:
    """The probe reads `sys.last_value` at exit, as it does for a script."""
    for name in ("last_exc", "last_value"):
        vars(sys).pop(name, None)
    if isinstance(error, SystemExit):
        raise error
    if error is not None:
        vars(sys)["last_value"] = error
        sys.exit(1)


def main() -> None:
    path = os.path.abspath(sys.argv[1])
    try:
        cells = read_notebook(path)
    except NotebookError as error:
        say(f"{error}.")
        _end_with(error)
    # A kernel starts in the notebook's folder.
    os.chdir(os.path.dirname(path))
    sys.path[0], sys.argv = os.getcwd(), [path, *sys.argv[2:]]
    shell = _new_shell()
    names = CellNames(shell, [])
    _until_exit.enter_context(naming_lines(shell, names))
    for cell, may_raise in cells:
        names.add(cell)
        with shown_errors(shell) as errors:
            result = shell.run_cell(cell.source, store_history=True)
        first = next(iter(errors), result.error_before_exec or result.error_in_exec)
        _end_with(None if may_raise and isinstance(first, Exception) else first)


if __name__ == "__main__":
    main()
