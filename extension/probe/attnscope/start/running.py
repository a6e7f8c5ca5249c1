"""Finds what a process made before the probe was attached, as in a notebook's earlier cells."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from torch import nn
from torch.optim import Optimizer

from attnscope.torch_api import internals
from attnscope.torch_api.wrapping import replacements


class Existing(NamedTuple):
    optimizers: list[Optimizer]
    has_compiled_code: bool


def take_over() -> Existing:
    """Call it once PyTorch is patched. Names bound to its functions are given the patched ones."""
    optimizers, modules, has_compiled_code = [], [], False
    gc.collect()  # or compiled code that was deleted would count
    for each in gc.get_objects():
        if issubclass(type(each), Optimizer):
            optimizers.append(each)
        elif issubclass(type(each), nn.Module):
            modules.append(each)
        elif type(each) is FunctionType and internals.COMPILED_FUNCTION_MARK in vars(each):
            has_compiled_code = True
    patched = replacements()
    for names in (*_namespaces(), *(each.__dict__ for each in modules)):
        names.update(
            {name: patched[id(it)] for name, it in list(names.items()) if id(it) in patched}
        )
    return Existing(optimizers, has_compiled_code)


def _namespaces() -> Iterator[dict[str, Any]]:
    """PyTorch's own modules were imported before the probe in a script too."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in ("torch", "attnscope") and type(module) is type(sys):
            yield vars(module)
