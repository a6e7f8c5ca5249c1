"""Every way of writing a product of two tensors, as one einsum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from attnscope.tracing.operation import PRODUCTS, Operation

# Not letters of the alphabet, which einsum's caller may use.
_BATCH_LETTERS = "0123456789"


@dataclass(frozen=True)
class Product:
    left: Tensor
    right: Tensor
    left_letters: str
    right_letters: str
    letters: str

    @staticmethod
    def is_one(op: Operation) -> bool:
        return op.name in PRODUCTS and len(op.tensors) == 2 + (op.name == "baddbmm")

    @classmethod
    def parse(cls, op: Operation) -> Product | None:
        if not cls.is_one(op):
            return None
        left, right = op.tensors[-2:]
        if op.name == "einsum":
            return _from_equation(op.args[0], left, right)
        left_letters = _batch(left.dim() - 2) + "id"[-left.dim() :]
        right_letters = _batch(right.dim() - 2) + "dj"[: right.dim()]
        free = "i" * (left.dim() > 1) + "j" * (right.dim() > 1)
        letters = _batch(max(left.dim(), right.dim()) - 2) + free
        return cls(left, right, left_letters, right_letters, letters)

    @property
    def summed(self) -> str:
        return "".join(sorted(set(self.left_letters + self.right_letters) - set(self.letters)))

    def swapped(self) -> Product:
        return Product(self.right, self.left, self.right_letters, self.left_letters, self.letters)


def _batch(count: int) -> str:
    return _BATCH_LETTERS[-count:] if count > 0 else ""


def _from_equation(equation: object, left: Tensor, right: Tensor) -> Product | None:
    if not isinstance(equation, str) or equation.count(",") != 1:
        return None
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    spelled = [
        letters.replace("...", _batch(tensor.dim() - len(letters) + 3))
        for letters, tensor in zip(inputs.split(","), (left, right))
    ]
    if any(
        len(set(each)) != t.dim() or len(each) != t.dim() for each, t in zip(spelled, (left, right))
    ):
        return None
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    batch = _batch(max(sum(map(str.isdigit, each)) for each in spelled))
    return Product(left, right, spelled[0], spelled[1], output.replace("...", batch))


def permuted_to(tensor: Tensor, letters: Sequence[object], wanted: Sequence[object]) -> Tensor:
    """A view in the wanted order. A letter that the tensor lacks has size 1."""
    view = tensor.permute([letters.index(letter) for letter in wanted if letter in letters])
    for at, letter in enumerate(wanted):
        if letter not in letters:
            view = view.unsqueeze(at)
    return view
