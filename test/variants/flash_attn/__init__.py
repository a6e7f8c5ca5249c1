"""Stand-ins with the library's modules, classes and argument names. The real one needs a GPU."""

from .flash_attn_interface import *  # noqa: F403
from .plain import *  # noqa: F403

__version__ = "2.8.3"
