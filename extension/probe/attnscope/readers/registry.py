"""Every reader. Each is a module with an `install(context)`."""

from attnscope.readers import flash_attn, operators, sdpa, xformers
from attnscope.readers.flex import reader as flex
from attnscope.readers.kernel import reader as kernel
from attnscope.readers.written import reader as written

READERS = (sdpa, flex, xformers, flash_attn, kernel, operators, written)
