"""Attnscope's probe: records attention calls inside the user's process. It judges nothing."""

from attnscope.recording.heads.trackers import health
from attnscope.start.block import watch

__all__ = ["health", "watch"]
__version__ = "0.1.0"


def load_ipython_extension(shell: object) -> None:
    """`%load_ext attnscope` adds the cell magic `%%attnscope`."""
    from attnscope.notebook.magic import register

    register(shell)
