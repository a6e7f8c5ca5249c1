"""The operations of one pass, with their lines and what each was computed from."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnscope import torch_api
from attnscope.base.fields import Json, present
from attnscope.base.frames import outward
from attnscope.base.locations import Line, describe_line, is_user_frame
from attnscope.experiments.model.observed.forward_pass import results_of
from attnscope.experiments.model.observed.invocation import Invocation
from attnscope.experiments.model.rerun.rerun import LIBRARY_ATTENTION, SDPA, Proceed, call_model
from attnscope.tensors.access import unobserved
from attnscope.tensors.table import TensorTable
from attnscope.tracing.operation import Operation
from attnscope.tracing.stack import module_of

ATTENTION = {SDPA, LIBRARY_ATTENTION, "softmax"}
_NOT_THE_MODEL = ("torch", "attnscope", "einops", "contextlib", "functools")


class Place(NamedTuple):
    module: str
    line: Line | None
    # Where the user's line calls into a library, the library's own line.
    library_line: Line | None


class Node:
    """One result of one operation."""

    def __init__(
        self, op: Operation, place: Place, key: object, index: int, result: Tensor
    ) -> None:
        self.name, self.place, self.index = op.name, place, index
        # The same in another pass, even if that makes other operations before it.
        self.key = key
        self.shape, self.dtype = result.shape, result.dtype
        # By operand. None is a weight, a buffer or an argument.
        self.parents: list[Node | None] = []
        self.operand_shapes = [each.shape for each in op.tensors if not each.is_nested]
        self.argument_ids: list[int] = []
        self.uses_weight = any(isinstance(each, nn.Parameter) for each in op.tensors)

    def ancestors(self, is_last: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
        """Itself too. It goes no further than nodes that are `is_last`."""
        seen, pending = {self}, [self]
        while pending:
            yield (node := pending.pop())
            parents = () if is_last(node) else node.parents
            fresh = [each for each in dict.fromkeys(parents) if each and each not in seen]
            seen.update(fresh)
            pending += fresh

    def describe(self) -> Json:
        module, line, library_line = self.place
        lines = {"location": describe_line(line), "library": describe_line(library_line)}
        return present({"operation": self.name, "module": module, **lines})


class Trace:
    """A step. `listen` is given each node, with its operation and its value."""

    def __init__(self, call: Invocation, listen: Callable[[Node, Operation, Tensor], None]) -> None:
        self._call, self._listen = call, listen
        self._paths = {id(module): path for path, module in call.model.named_modules()}
        self._argument_ids = set(map(id, call.inputs.values()))
        self._counts: Counter[object] = Counter()
        self.nodes: list[Node] = []
        self.producers: TensorTable[Node] = TensorTable()

    def __call__(self, op: Operation, proceed: Proceed) -> Any:
        parents = [] if op.is_factory else list(map(self.producers.get, op.tensors))
        returned = proceed(op)
        place = self.place()
        self._counts[place, op.name] += 1
        for at, result in enumerate(results_of(op, returned)):
            key = (place, op.name, self._counts[place, op.name], at)
            node = Node(op, place, key, len(self.nodes), result)
            node.parents = parents
            node.argument_ids = [id(each) for each in op.tensors if id(each) in self._argument_ids]
            self.nodes.append(node)
            self.producers.set(result, node)
            if op.may_write and (base := torch_api.base(result)) is not None:
                self.producers.set(base, node)
            with unobserved():
                self._listen(node, op, result)
        return returned

    def place(self, innermost: FrameType | None = None) -> Place:
        module = line = library_line = None
        for frame in outward(innermost or sys._getframe()):
            if frame.f_code is call_model.__code__ or (module is not None and line):
                break
            if module is None and (owner := module_of(frame)) is not None:
                module = self._paths.get(id(owner))
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if line is None and is_user_frame(frame):
                line = (frame.f_code.co_filename, frame.f_lineno)
            elif line is None and library_line is None and package not in _NOT_THE_MODEL:
                library_line = (frame.f_code.co_filename, frame.f_lineno)
        return Place(module or "", line or self._call.line, library_line)


def pseudo_random(count: int, device: torch.device, seed: int = 0) -> Tensor:
    """Standard normal values, from a generator that is not the script's."""
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.randn(count, generator=generator, device="cpu", dtype=torch.float32).to(device)
