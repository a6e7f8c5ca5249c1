"""A model's predictions: the tensor that its loss, or its caller, reads."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from torch import Tensor

from attnscope.experiments.model.observed.named_tensors import named_tensors
from attnscope.tensors.access import has_values
from attnscope.tensors.dtensor import in_graph
from attnscope.tracing.operation import Operation

_MAX_RETURNED = 8
_LARGEST_ON_DEVICE = 2**26


class Source(NamedTuple):
    """Finds the same tensor in a rerun."""

    # 0: the input of a loss inside the model. 1: a returned tensor. 2: the last linear layer's.
    rank: int
    name: str


def is_loss(op: Operation) -> bool:
    return op.name.endswith(("_loss", "cross_entropy", "_with_logits", "log_softmax", "kl_div"))


class Candidates:
    """Collects the tensors of one forward pass that may be its predictions."""

    def __init__(self) -> None:
        self._found: dict[Source, Tensor] = {}
        self._losses: Counter[str] = Counter()

    def note(self, op: Operation, result: Any) -> None:
        if op.name == "linear":
            self._found[Source(2, op.name)] = result
        elif is_loss(op) and op.tensors and self._losses[op.name] < _MAX_RETURNED:
            self._losses[op.name] += 1
            self._found[Source(0, f"{op.name} {self._losses[op.name]}")] = op.tensors[0]

    def with_returned(self, returned: object) -> dict[Source, Tensor]:
        outputs = [pair for pair in named_tensors(returned) if _is_prediction(pair[1])]
        found = {**self._found, **{Source(1, name): each for name, each in outputs[:_MAX_RETURNED]}}
        self._found = {}
        ranked = sorted(found.items(), key=lambda pair: pair[0].rank)
        return {source: each for source, each in ranked if _is_prediction(each)}


def _is_prediction(tensor: Tensor) -> bool:
    return has_values(tensor) and tensor.numel() > 1


class Prediction:
    """The gradient that the script's backward pass gives it shows which rows are scored."""

    def __init__(self, source: Source, tensor: Tensor) -> None:
        self.source, self.shape = source, tensor.shape
        self.gradient: Tensor | None = None
        # The script reads its last position alone, as one that generates does.
        self.is_last_read = False
        # A hook on the tensor itself would be seen when the script saves it.
        node, self._index = in_graph(tensor).grad_fn, in_graph(tensor).output_nr
        self._hook = None if node is None else node.register_prehook(self._keep)

    def _keep(self, gradients: tuple[Tensor | None, ...]) -> None:
        gradient = gradients[self._index]
        if gradient is not None and has_values(gradient):
            is_large = gradient.numel() > _LARGEST_ON_DEVICE
            self.gradient = gradient.detach().to("cpu" if is_large else gradient.device, copy=True)

    def release(self) -> None:
        if self._hook is not None:
            self._hook.remove()
