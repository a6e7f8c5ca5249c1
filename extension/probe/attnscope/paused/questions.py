"""The questions of extension/editor/paused/questions.ts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from attnscope import torch_api
from attnscope.base.fields import Json
from attnscope.paused.call import save_call
from attnscope.paused.dense import Refused, shape_of
from attnscope.paused.tensor import describe_tensor
from attnscope.tensors.access import autocast_dtype_for, dtype_name, unobserved


def reply_to(request: Json, values: Sequence[Any]) -> Json:
    try:
        first = values[0]
        with torch_api.DisableTorchFunction():  # `unobserved` also turns autocast off
            autocast = autocast_dtype_for(first) if isinstance(first, Tensor) else None
        with unobserved():
            if request["about"] == "tensor":
                return {"answer": describe_tensor(first, request.get("at"))}
            if request["about"] == "variables":
                return {"answer": _tensors_in(first)}
            named = dict(zip(request["names"], values))
            return {"answer": save_call(Path(request["file"]), named, request["axes"], autocast)}
    except Refused as error:
        return {"refused": str(error)}
    except Exception as error:
        return {"refused": f"reading it raised {type(error).__name__}: {str(error)[:300]}"}


def _tensors_in(variables: Mapping[str, object]) -> list[Json]:
    return [
        {"name": name, "dtype": dtype_name(value), "shape": shape_of(value)}
        for name, value in list(variables.items())
        if isinstance(value, Tensor) and name.isidentifier()
    ]
