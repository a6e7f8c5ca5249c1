"""Keeps Lightning from logging a run as failed when the probe stops it after its steps."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from attnscope.base.imports import after_import
from attnscope.base.patching import Function
from attnscope.recording.stopping import Stopped
from attnscope.torch_api.wrapping import wrap

# It calls each `on_exception`, and `finalize("failed")` on each logger.
_ON_EXCEPTION = "_interrupt"


def patch_lightning() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.call", _patch)


def _patch(module: ModuleType) -> None:
    if hasattr(module, _ON_EXCEPTION):
        wrap(module, _ON_EXCEPTION, _finish)


def _finish(original: Function, trainer: Any, exception: BaseException) -> None:
    if not isinstance(exception, Stopped) or exception.is_failure:
        original(trainer, exception)
        return
    trainer.state.status = type(trainer.state.status).FINISHED
    for logger in trainer.loggers:
        logger.finalize("success")
