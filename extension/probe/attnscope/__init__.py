"""Attnscope's probe: records attention calls inside the user's process. It judges nothing."""

from attnscope.start.block import watch

__all__ = ["watch"]
__version__ = "0.1.0"
