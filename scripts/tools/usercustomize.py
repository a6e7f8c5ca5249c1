"""Spares the tests' interpreters the garbage collections that are 40% of importing torch, and the
removal of its operators at exit, which is a third of a short script's time in a fork."""

import gc
import sys
import weakref
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

LARGE_MODULES = {"torch", "torch._dynamo", "transformers.trainer"}


class PausingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            super().exec_module(module)
        finally:
            # Any later, this would hide tensors and optimizers from `gc.get_objects()`.
            if self.name == "torch":
                gc.freeze()
            if was_enabled:
                gc.enable()
        for finalizer, task in list(vars(weakref.finalize)["_registry"].items()):
            if getattr(task.func, "__module__", None) == "torch.library":
                finalizer.atexit = False


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in LARGE_MODULES else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = PausingLoader(name, spec.loader.path)
        return spec


# The probe's finders are there already, and must stay ahead.
sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())
