"""Finds a model that the script runs by a method, as in `model.forward(x)` or `model.loss(x)`."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import nn

from attnscope.base.frames import outward
from attnscope.base.locations import Line, is_user_file, user_line
from attnscope.base.patching import Function
from attnscope.tracing.stack import module_of


class ModelMethods:
    """Such a method shows only as several layers that are called from one frame."""

    def __init__(self, on_found: Callable[[nn.Module, str], None]) -> None:
        self._on_found = on_found
        self._latest: tuple[int, int, int] | None = None
        self._found: set[CodeType] = set()
        self._train: set[CodeType] = set()

    def is_layer_of_method(self, layer: nn.Module, is_training: bool) -> bool:
        """For a module that is called outside any other's call."""
        frames = (each for each in outward(sys._getframe()) if _holds(each, layer))
        frame = next(frames, None)
        if frame is None or frame.f_code in self._train or not _can_run_again(frame, is_training):
            return False
        latest, self._latest = self._latest, (id(frame), id(frame.f_code), id(layer))
        is_second_layer = (
            latest is not None and latest[:2] == self._latest[:2] and latest != self._latest
        )
        if is_second_layer and frame.f_code not in self._found:
            self._found.add(frame.f_code)
            self._on_found(frame.f_locals["self"], frame.f_code.co_name)
        return frame.f_code in self._found

    def note_backward(self) -> None:
        """A method that is still running is a training loop, and its layers are the models."""
        self._train.update(each.f_code for each in outward(sys._getframe()))

    def trains(self, function: Function) -> bool:
        return inspect.unwrap(function).__code__ in self._train


class RunningForward(NamedTuple):
    """A call such as `model.forward(x)`, which has reached its first layer."""

    frame: FrameType
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    line: Line | None

    def on_return(self, listen: Callable[[object], None]) -> None:
        """`listen` is given None if it raises."""

        def profile(frame: FrameType, event: str, value: object) -> None:
            if frame is self.frame and event == "return":
                sys.setprofile(None)
                listen(value)

        sys.setprofile(profile)


def running_forward(layer: nn.Module) -> RunningForward | None:
    """Its first call may be the only one with a prompt, so its arguments are read off the stack."""
    frame = next((each for each in outward(sys._getframe()) if _holds(each, layer)), None)
    if frame is None or frame.f_code.co_name != "forward" or sys.getprofile() is not None:
        return None
    names, more, keywords, values = inspect.getargvalues(frame)
    done = [each for each in dis.get_instructions(frame.f_code) if each.offset < frame.f_lasti]
    assigned = {name for each in done for name in _assigned_by(each)}
    has_changed_state = any(each.opname == "STORE_ATTR" for each in done)
    if (
        more
        or has_changed_state
        or assigned.intersection([*names, keywords])
        or not _can_run_again(frame, False)
    ):
        return None
    count = frame.f_code.co_argcount
    kwargs = {
        **{name: values[name] for name in names[count:]},
        **(values[keywords] if keywords else {}),
    }
    args = tuple(values[name] for name in names[1:count])
    return RunningForward(frame, values["self"], args, kwargs, user_line(frame.f_back))


def _holds(frame: FrameType, layer: nn.Module) -> bool:
    owner = module_of(frame)
    return (
        owner is not None and owner is not layer and any(each is layer for each in owner.modules())
    )


def _can_run_again(frame: FrameType, is_training: bool) -> bool:
    """A method of a framework's class, such as `training_step`, also logs to that framework."""
    kind, name = type(frame.f_locals["self"]), frame.f_code.co_name
    method = inspect.getattr_static(kind, name, None)
    if (
        not inspect.isfunction(method)
        or inspect.isgeneratorfunction(method)
        or name.startswith("__")
    ):
        return False
    files = (
        getattr(sys.modules.get(each.__module__), "__file__", None)
        for each in kind.__mro__
        if not each.__module__.startswith("torch.")
    )
    return name == "forward" or (is_training and all(map(is_user_file, filter(None, files))))


def _assigned_by(instruction: dis.Instruction) -> list[object]:
    """From Python 3.13 one instruction may do two things, as STORE_FAST_LOAD_FAST does."""
    actions = instruction.opname.split("_")[::2]
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return [name for action, name in zip(actions, names) if action in ("STORE", "DELETE")]
