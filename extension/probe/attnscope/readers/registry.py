"""Every reader. Each is a module with an `install(context)`."""

from attnscope.readers import (
    flash_attn,
    flash_cache,
    operators,
    sdpa,
    sdpa_replaced,
    varlen,
    xformers,
)
from attnscope.readers.flex import reader as flex
from attnscope.readers.kernel import reader as kernel
from attnscope.readers.written import reader as written

READERS = (
    *(sdpa, flex, varlen, xformers, flash_attn, flash_cache),
    *(kernel, sdpa_replaced, operators, written),
)
