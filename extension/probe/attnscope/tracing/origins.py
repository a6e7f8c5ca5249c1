"""Describes the autograd node that made a NaN or Inf."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line
from attnscope.tensors.access import dtype_name
from attnscope.tensors.graph import Node, operation_of
from attnscope.tracing.node_lines import line_of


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
