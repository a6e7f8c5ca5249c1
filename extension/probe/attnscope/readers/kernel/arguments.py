"""What the names of a kernel's arguments say that it should do."""

from __future__ import annotations

import inspect
import re
from functools import cache
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line, is_user_file
from attnscope.experiments.kernel.kernel import Kernel

Result = TypeVar("Result")

SINKS = re.compile(r"(^|_)sinks?(_logits?|_bias|_scores?)?$|^s_aux$")


class PlainCall:
    """Stands where a Function's class would, for an operator or an ordinary function."""

    parameters: ClassVar[list[str]]
    forward: ClassVar[object]
    backward: ClassVar[object]
    # It may only pass its arguments on to attention that is read in another way.
    may_be_wrapper: ClassVar[bool]

    @staticmethod
    def make(
        name: str,
        parameters: list[str],
        forward: object,
        backward: object = None,
        *,
        may_be_wrapper: bool = False,
    ) -> type:
        methods = {"forward": forward, "backward": backward}
        facts = {"parameters": parameters, "may_be_wrapper": may_be_wrapper}
        # Outside the probe's package, so that the state that its functions reach is restored.
        return type(name, (PlainCall,), {**methods, **facts, "__module__": "__main__"})


def argument_like(named: dict[str, Any], pattern: str, kind: type[Result]) -> Result | None:
    fitting = (v for n, v in named.items() if re.search(pattern, n.lower()) and type(v) is kind)
    return next(fitting, None)


def describe_declared(function: Any, kernel: Kernel) -> Json:
    named = kernel.named
    others = [value for name, value in named.items() if name not in kernel.inputs]
    lines = {name: first_line(getattr(function, name)) for name in ("forward", "backward")}
    return present(
        {
            "causal": argument_like(named, r"^(is_)?causal$", bool),
            "scale": argument_like(named, r"scale$", float),
            "innerDtype": kernel.inner_dtype and str(kernel.inner_dtype).removeprefix("torch."),
            "takesFunctions": any(map(callable, others)) or None,
            "takesTensors": any(isinstance(each, (Tensor, list)) for each in others),
            "integers": [
                n
                for each in others
                for n in (each if type(each) is tuple else [each])
                if type(n) is int
            ],
            **lines,
        }
    )


def first_line(method: Any) -> Json | None:
    code = getattr(inspect.unwrap(method), "__code__", None)
    if code is None or not is_user_file(code.co_filename):
        return None
    # Decorators come first.
    lines = (describe_line((code.co_filename, code.co_firstlineno + at)) for at in range(8))
    return next((line for line in lines if line and line["text"].startswith("def ")), None)


@cache
def parameters_of(function: Any) -> list[str]:
    if issubclass(function, PlainCall):
        return list(function.parameters)
    names = [
        name
        for name, each in inspect.signature(function.forward).parameters.items()
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    takes_context = function.setup_context is torch.autograd.Function.setup_context
    return names[takes_context:]


def arguments_by_name(function: type, args: tuple[Any, ...]) -> dict[str, Any]:
    names = parameters_of(function)
    return {names[at] if at < len(names) else f"#{at}": value for at, value in enumerate(args)}
