"""Records the shared memory and registers of the Triton kernels that the script compiles."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import torch

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.frames import outward
from attnscope.base.imports import after_import
from attnscope.base.locations import describe_line, is_user_file, user_line
from attnscope.base.patching import Function, patch
from attnscope.recording.environment import describe_environment
from attnscope.recording.recorder import Recorder
from attnscope.torch_api import internals
from attnscope.torch_api.error_messages import exceeded_resource_in
from attnscope.torch_api.wrapping import wrap

_MAX_KERNELS = 500
_MAX_TRIALS = 4
# Inductor writes a template's constants into its text.
_CONSTANT = re.compile(r"^\s+(\w+) ?: tl\.constexpr = (\d+)$", re.MULTILINE)
_IS_SIZE = re.compile(r"^BLOCK_|_HEAD_DIM$|_BLOCK_SIZE$")


class TritonKernels:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen: set[object] = set()

    def patch(self) -> None:
        after_import("triton.runtime.jit", self._patch_launches)
        after_import(internals.INDUCTOR_AUTOTUNER, self._patch_templates)

    def _patch_launches(self, module: ModuleType) -> None:
        def around(original: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            launch = functools.partial(original, function)
            try:
                kernel = launch(*args, **kwargs)
            except Exception as error:
                if overflow := exceeded_resource_in(error):
                    with self._recorder.recording():
                        self._note_own(function, launch, _named(function, args, kwargs), overflow)
                raise
            key = getattr(kernel, "hash", None)
            if key is not None and not kwargs.get("warmup") and self._is_new(key):
                with self._recorder.recording():
                    named = _named(function, args, kwargs)
                    self._write_own(function, kernel, named, _tuned_names(sys._getframe()))
            return kernel

        wrap(module.JITFunction, "run", around)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen and len(self._seen) < _MAX_KERNELS
        if is_new:
            self._seen.add(key)
        return is_new

    def _note_own(
        self, function: Any, launch: Function, named: dict[str, Any], overflow: Json
    ) -> None:
        def compiled(**change: int) -> Any:
            return launch(**{**named, **change, "warmup": True})

        kernel, is_timed = compiled(), _is_timed(sys._getframe())
        if not self._is_new((kernel.hash, is_timed)):
            return
        trials = None
        # An autotuner skips configurations that do not fit, unless none fits.
        if overflow["resource"] == "shared memory" and not is_timed:
            trials = _with_fewer_stages(compiled, kernel.metadata.num_stages, overflow["limit"])
        tuned = _tuned_names(sys._getframe())
        self._write_own(function, kernel, named, tuned, overflow=overflow, trials=trials)

    def _write_own(
        self,
        function: Any,
        kernel: Any,
        named: dict[str, Any],
        tuned: list[str] | None,
        **more: object,
    ) -> None:
        code, metadata = function.fn.__code__, kernel.metadata
        if metadata.shared == 0 and not more:
            return
        definition = (code.co_filename, code.co_firstlineno)
        self._write(
            name=code.co_name,
            definition=describe_line(definition) if is_user_file(code.co_filename) else None,
            constants=_constants(function, named),
            stages=metadata.num_stages,
            warps=metadata.num_warps,
            bytes=metadata.shared,
            registers=getattr(kernel, "n_regs", None),
            tuned=tuned,
            **more,
        )

    def _patch_templates(self, _: ModuleType) -> None:
        autotuner = torch_api.CachingAutotuner()
        if autotuner is None:
            return

        def precompile(original: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
            overflow = None
            try:
                return original(tuner, *args, **kwargs)
            except Exception as error:
                overflow = exceeded_resource_in(error)
                raise
            finally:
                with self._recorder.guarded():
                    if overflow or tuner.launchers:
                        self._note_template(tuner, overflow)

        # Not `wrap`, which is bypassed while PyTorch compiles.
        patch(autotuner, "precompile", precompile)

    def _note_template(self, tuner: Any, overflow: Json | None) -> None:
        constants = {name: int(value) for name, value in _CONSTANT.findall(tuner.fn.src)}
        if "SPARSE_KV_BLOCK_SIZE" not in constants:
            return
        pointer = next(iter(tuner.triton_meta["signature"].values()))
        if overflow:
            results = getattr(tuner, "compile_results", None)
            config = results[-1].config if results else tuner.configs[-1]
            is_shared = overflow["resource"] == "shared memory"
            figures = {"bytes": overflow["required"] if is_shared else None, "overflow": overflow}
        else:
            launcher = tuner.launchers[0]
            config = launcher.config
            figures = {"bytes": launcher.shared, "registers": launcher.n_regs}
        # The mask and score functions are not in this source, so the key includes the figures.
        if not self._is_new(hash((tuner.fn.src, config.num_stages, repr(figures)))):
            return
        is_decoding = "SPLIT_KV" in constants
        direction = "backward" if "arg_DO" in tuner.fn.arg_names else "forward"
        self._write(
            name="flex_decoding" if is_decoding else "flex_attention",
            flex=None if is_decoding else {"dtype": pointer.lstrip("*"), "direction": direction},
            constants={name: value for name, value in constants.items() if _IS_SIZE.search(name)},
            stages=config.num_stages,
            warps=config.num_warps,
            **figures,
        )

    def _write(self, **fields: object) -> None:
        if torch.cuda.is_available():
            self._recorder.write_once("environment", **describe_environment(torch.device("cuda")))
        self._recorder.log.write(
            "triton",
            step=self._recorder.steps.current,
            location=describe_line(user_line(sys._getframe())),
            target=_target(),
            **present(fields),
        )


def _target() -> str:
    target = sys.modules["triton.runtime"].driver.active.get_current_target()
    return f"sm_{target.arch}" if target.backend == "cuda" else str(target.arch)


def _named(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(function.arg_names, args)), **kwargs}


def _constants(function: Any, named: dict[str, Any]) -> dict[str, int]:
    values = {p.name: named.get(p.name, p.default) for p in function.params if p.is_constexpr}
    return {name: value for name, value in values.items() if type(value) is int}


def _autotuner_frames(frame: FrameType) -> list[FrameType]:
    return [
        each
        for each in outward(frame)
        if each.f_globals.get("__name__") == "triton.runtime.autotuner"
        and type(each.f_locals.get("self")).__name__ == "Autotuner"
    ]


def _tuned_names(frame: FrameType) -> list[str] | None:
    """The constants that an autotuner on the stack chooses."""
    frames = _autotuner_frames(frame)
    configs = frames[0].f_locals["self"].configs if frames else None
    return configs and sorted({name for config in configs for name in config.kwargs})


def _is_timed(frame: FrameType) -> bool:
    return any(each.f_code.co_name == "_bench" for each in _autotuner_frames(frame))


def _with_fewer_stages(compiled: Callable[..., Any], stages: int, limit: int) -> list[Json]:
    """Compiles with fewer stages until the kernel fits. Nothing is launched."""
    trials: list[Json] = []
    for fewer in range(min(stages - 1, _MAX_TRIALS), 0, -1):
        trials.append({"stages": fewer, "bytes": compiled(num_stages=fewer).metadata.shared})
        if trials[-1]["bytes"] <= limit:
            break
    return trials
