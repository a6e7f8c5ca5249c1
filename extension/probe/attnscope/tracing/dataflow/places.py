"""The line and the module of an operation, and the names of weights."""

from __future__ import annotations

import sys
import weakref

from torch import Tensor, nn

from attnscope.base.frames import outward
from attnscope.base.locations import Line
from attnscope.tensors.table import TensorTable
from attnscope.tracing.stack import module_of

# These compute what they are asked to. A library of models is not among them: its lines may differ.
_HELPERS = {"attnscope", "torch", "einops", "einx", "opt_einsum", "contextlib", "functools"}


class Places:
    def __init__(self) -> None:
        self._weight_names: TensorTable[str] = TensorTable()
        self._paths: dict[int, tuple[weakref.ref[nn.Module], str]] = {}

    def note_model(self, model: nn.Module) -> None:
        """The outermost module that holds a layer names it."""
        if self._path_of(model) is not None:
            return
        for path, module in model.named_modules():
            self._paths[id(module)] = (weakref.ref(module), path or type(model).__name__)
        for name, weight in model.named_parameters():
            self._weight_names.set(weight, name)

    def here(self) -> tuple[Line | None, str | None]:
        line = path = None
        for frame in outward(sys._getframe()):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if line is None and package not in _HELPERS:
                line = (frame.f_code.co_filename, frame.f_lineno)
            if path is None and self._paths and (module := module_of(frame)) is not None:
                path = self._path_of(module)
            if line and (path or not self._paths):
                break
        return line, path

    def name_of(self, weight: Tensor) -> str | None:
        return self._weight_names.get(weight)

    def _path_of(self, module: nn.Module) -> str | None:
        known = self._paths.get(id(module))
        return known[1] if known and known[0]() is module else None
