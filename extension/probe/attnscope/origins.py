"""Where a NaN or Inf came from: what the forward and the backward trace have in common."""

from __future__ import annotations

import math
import re

import torch
from torch import Tensor

from attnscope.graph import Node
from attnscope.locations import describe_line
from attnscope.log import Json, present
from attnscope.node_lines import line_of
from attnscope.tensors import dtype_name, is_plain


def has_values(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and is_plain(value)
        and value.is_floating_point()
        and value.element_size() > 1
        and value.numel() > 0
    )


def operation_of(node: Node) -> str:
    return re.sub(r"Backward\d*$", "", type(node).__name__)


def describe_origin(node: Node, kind: str, highest: Tensor) -> Json:
    described = {
        "kind": kind,
        "operation": operation_of(node),
        "custom": isinstance(node, torch.autograd.function.BackwardCFunction),
        "value": "nan" if math.isnan(highest) else "inf",
        "dtype": dtype_name(highest),
        "location": describe_line(line_of(node)),
    }
    return present(described)
