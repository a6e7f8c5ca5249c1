"""From the text of a template kernel to what the release would hand to `triton.compile`."""

import inspect
from unittest import mock

import triton
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.triton_heuristics import CachingAutotuner


class _Called(BaseException):
    """Not an Exception, which Inductor would log."""


def compile_arguments(source):
    """Returns the ASTSource, the GPUTarget and the options, all made by the release's own code."""
    module = PyCodeCache.load(source)
    (kernel,) = (each for each in vars(module).values() if isinstance(each, CachingAutotuner))

    def intercept(src, target, options):
        raise _Called(src, target, options)

    is_old = "warm_cache_only" in inspect.signature(kernel._precompile_config).parameters
    try:
        with mock.patch.object(triton, "compile", intercept):
            kernel._precompile_config(kernel.configs[0], *([True] if is_old else []))
    except _Called as called:
        return called.args
    raise AssertionError("The release did not call triton.compile.")


def describe(source):
    """The same as plain data. Arguments go by name, whichever way this Triton numbers them."""
    src, _, options = compile_arguments(source)
    names = src.fn.arg_names

    def name(key):
        key = key[0] if isinstance(key, tuple) else key
        return names[key] if isinstance(key, int) else key

    if isinstance(src.attrs, dict):
        aligned = [key for key, hints in src.attrs.items() if ["tt.divisibility", 16] in hints]
    else:
        aligned = getattr(src.attrs, "divisible_by_16", None) or src.attrs.divisibility_16
    return {
        "source": source,
        "name": src.fn.__name__,
        "signature": {name(key): kind for key, kind in src.signature.items()},
        "constants": {name(key): value for key, value in src.constants.items()},
        "divisibleBy16": [each for each in names if each in set(map(name, aligned))],
        "compileOptions": options,
    }
