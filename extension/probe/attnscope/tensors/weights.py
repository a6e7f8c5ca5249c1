"""The weights that the script trains, and whether they or their gradients hold NaN or Inf."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from attnscope.base.fields import Json, present
from attnscope.tensors.access import dtype_name, has_values, unobserved
from attnscope.tensors.dtensor import local_part
from attnscope.tensors.table import TensorTable


def weights_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (
        weight for group in getattr(optimizer, "param_groups", ()) for weight in group["params"]
    )


def _is_finite(tensor: Tensor | None) -> bool:
    with unobserved():
        part = None if tensor is None else local_part(tensor)
        if isinstance(part, nn.Parameter):
            part = part.detach()  # libraries subclass it
        if part is None or not has_values(part):
            return True
        return bool(part.sum(dtype=torch.promote_types(part.dtype, torch.float32)).isfinite())


class Weights:
    """The optimizers' and the models' weights, which differ with float32 master copies."""

    def __init__(self) -> None:
        self.of_models: Callable[[], Iterable[tuple[str, Tensor]]] = tuple
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._never_finite: TensorTable[bool] = TensorTable()

    def __iter__(self) -> Iterator[Tensor]:
        optimised = (weight for each in list(self.optimizers) for weight in weights_of(each))
        return chain((weight for _, weight in self.of_models()), optimised)

    def note_initial_values(self) -> None:
        """A weight may start with -inf on purpose, or be unused and uninitialised."""
        for weight in self:
            if not _is_finite(weight):
                self._never_finite.set(weight, True)

    def first_nonfinite(self, more: Iterable[Tensor] = ()) -> Json | None:
        watched = (each for each in chain(self, more) if not self._never_finite.get(each))
        found = next((each for each in watched if not _is_finite(each)), None)
        if found is None:
            return None
        with unobserved():
            has_nan = bool(local_part(found).isnan().any())
        name = next((name for name, each in self.of_models() if each is found), None)
        value = "nan" if has_nan else "inf"
        return present({"parameter": name, "value": value, "dtype": dtype_name(found)})

    def are_trained_as_flat_copies(self) -> bool:
        """As ZeRO's optimizers do. Which of the model's weights they train is then not known."""
        trained = [weight for each in list(self.optimizers) for weight in weights_of(each)]
        is_flat = all(type(each) is Tensor and each.ndim == 1 for each in trained)
        return bool(trained) and is_flat

    def are_finite(self) -> bool:
        return self.first_nonfinite() is None

    def have_gradients(self) -> bool:
        return any(each.is_leaf and each.grad is not None for each in self)

    def have_finite_gradients(self) -> bool:
        return all(_is_finite(each.grad) for each in self if each.is_leaf)
