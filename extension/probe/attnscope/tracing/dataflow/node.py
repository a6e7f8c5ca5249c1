"""One result of one operation, and the results that it was computed from."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from attnscope.base.fields import Json
from attnscope.base.locations import Line

# `fixed` comes from sizes and numbers alone, like a position table. `given` comes from weights or
# from data. An `activation` is a model's float input, or anything from its first layer on.
Kind = Literal["fixed", "given", "activation"]
# Repeats an operation on other values for some of its parents, which are named by their ids.
Move = Callable[[dict[int, Tensor]], Tensor]


@dataclass(eq=False)
class Node:
    id: int
    name: str
    kind: Kind
    parents: list[Node]
    shape: tuple[int, ...]
    dtype: str
    line: Line | None = None
    module: str | None = None
    # A matrix product or a convolution.
    is_product: bool = False
    has_weights: bool = False
    weight: weakref.ref[Tensor] | None = None
    depth: int = 0
    is_logged: bool = False
    sketch: Tensor | None = None
    # More fields of its entry in the log.
    facts: Json = field(default_factory=dict)
    # These two are held only for recent activations. Only an operation that rearranges has a move.
    value: Tensor | None = None
    move: Move | None = None
