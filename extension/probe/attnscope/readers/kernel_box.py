"""A script's own attention kernel as a black box: its forward pass, on tensors of our choosing."""

from __future__ import annotations

import copy
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.random_state import RandomState
from attnscope.readers.kernel_state import KernelState, LastingState
from attnscope.request import Arrange, as_it_is, autocast_dtype_for
from attnscope.tensors import is_plain, version_of
from attnscope.trials import differentiate

_LARGEST_REPLICA_BYTES = 2**30
_NAMES = {"q": ("q", "query", "queries"), "k": ("k", "key", "keys"), "v": ("v", "value", "values")}

_NAMES_ATTENTION = re.compile(r"att(n|en)|flash|mha|sdpa", re.IGNORECASE)


class Slot(NamedTuple):
    """Where among the arguments one of q, k and v is."""

    name: str
    # Takes it out of a packed tensor.
    pick: Arrange = as_it_is


def find_slots(named: dict[str, Any]) -> dict[str, Slot] | None:
    floats = {
        name: t
        for name, t in named.items()
        if isinstance(t, Tensor) and t.is_floating_point() and t.dim() >= 2
    }
    by_name = [next((n for n in floats if n.lower() in names), None) for names in _NAMES.values()]
    names = [name for name in by_name if name] if all(by_name) else list(floats)[:3]
    tensors = [floats[name] for name in names]
    ranks = [tensor.dim() for tensor in tensors]
    if len(ranks) == 3 and len(set(ranks)) == 1:
        return dict(zip("qkv", map(Slot, names)))
    if (
        len(ranks) > 1
        and ranks[1] == ranks[0] + 1
        and (pair := _packed(names[1], tensors[1], "kv"))
    ):
        return {"q": Slot(names[0]), **pair}
    # With four axes it could as well be the scores of three samples.
    is_packed = ranks and (ranks[0] > 4 or "qkv" in names[0].lower())
    return _packed(names[0], tensors[0], "qkv") if is_packed else None


def names_attention(name: str, slots: dict[str, Slot]) -> bool:
    """Rotary embeddings take q and k too, so an argument's name counts only beside v's."""
    has_roles = slots["q"].name in ("q", "query", "qkv") and "v" in slots["v"].name.lower()
    return has_roles or bool(_NAMES_ATTENTION.search(name))


def _packed(name: str, tensor: Tensor, roles: str) -> dict[str, Slot] | None:
    usual_first = (tensor.dim() - 3, 0, *range(tensor.dim() - 1))
    dim = next((at for at in usual_first if tensor.size(at) == len(roles)), None)
    if dim is None:
        return None
    return {
        role: Slot(name, partial(torch.select, dim=dim, index=at)) for at, role in enumerate(roles)
    }


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, on which a kernel may insist."""
    if any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride())):
        return tensor.detach().contiguous()
    empty = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return empty.copy_(tensor.detach())


def replica(tensor: Tensor) -> Tensor:
    """With what lies in its gaps too, since a kernel with the wrong strides reads that."""
    storage = tensor.untyped_storage()
    if storage.nbytes() > _LARGEST_REPLICA_BYTES:
        return _copy(tensor)
    return tensor.new_empty(0).set_(
        storage.clone(),  # type: ignore[no-untyped-call]
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )


@contextmanager
def _empty_is_nan() -> Iterator[None]:
    """So that what a kernel never writes shows. The public switch would import the compiler."""
    mode = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch_api.set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch_api.set_deterministic_algorithms(mode, warn_only=warns)


@contextmanager
def _on_default_device() -> Iterator[None]:
    """`set_default_device` is a function mode, and the probe's work runs with those off."""
    device = torch_api.default_device and getattr(*torch_api.default_device)
    if device is None:
        yield
        return
    with torch_api.EnableTorchFunction():
        torch_api.push_mode(torch_api.DeviceContext(device))
        try:
            yield
        finally:
            torch_api.pop_mode()


class KernelBox:
    """Made just before the real call, so that every run draws the same random numbers as that."""

    def __init__(
        self,
        function: type,
        apply: Callable[..., Any],
        named: dict[str, Any],
        slots: dict[str, Slot],
    ) -> None:
        self._function, self._apply, self.slots = function, apply, slots
        # It reaches state that could not be put back, and so is never run again.
        self.has_lasting_state = False
        self.inputs = list(dict.fromkeys(slot.name for slot in slots.values()))
        self.named = {n: t.detach() if isinstance(t, Tensor) else t for n, t in named.items()}
        self._learned = [n for n, t in named.items() if is_plain(t) and t.requires_grad]
        q = self.given("q")
        self._autocast = autocast_dtype_for(q)
        self._versions = [version_of(self.given(role)) for role in "qkv"]
        self.random = RandomState(q.device)
        # A 16-bit dtype that the real call was seen to use inside.
        self.inner_dtype: torch.dtype | None = None
        # Whether the real call may hand out memory that it never wrote.
        self.allocates_empty = False

    @property
    def epsilon(self) -> float:
        q = self.given("q")
        # Triton multiplies float32 as TensorFloat-32, which has float16's digits.
        usual = torch.float16 if q.is_cuda else torch.float32
        dtypes = (q.dtype, usual, self.inner_dtype, self._autocast)
        return max(torch.finfo(dtype).eps for dtype in dtypes if dtype is not None)

    @property
    def is_intact(self) -> bool:
        """Whether nothing has written to q, k and v, the kernel included."""
        return self._versions == [version_of(self.given(role)) for role in "qkv"]

    def repeats(self, out: Tensor) -> bool:
        """A kernel that keeps state, or its own generator, gives something else each time."""
        again = self.run().float()
        real = out.float().where(again.isfinite(), 0)
        again = again.nan_to_num(0, 0, 0)
        return bool((again - real).norm() <= 8 * self.epsilon * real.norm())

    def given(self, role: str) -> Tensor:
        name, pick = self.slots[role]
        return pick(self.named[name])

    @property
    def roles(self) -> dict[str, str]:
        """By argument of two or more axes: "q" or "kv", say, or else its own name."""
        return {
            name: "".join(role for role, slot in self.slots.items() if slot.name == name) or name
            for name, value in self.named.items()
            if is_plain(value) and value.dim() > 1 and value.numel() > 0
        }

    def roles_of(self, arguments: Iterable[str]) -> list[str]:
        return [self.roles[name] for name in arguments]

    @property
    def strided_arguments(self) -> list[str]:
        return [name for name in self.roles if not self.named[name].is_contiguous()]

    def with_arguments(self, changed: dict[str, Any]) -> KernelBox:
        box = copy.copy(self)
        box.named = {**self.named, **changed}
        box._versions = [version_of(box.given(role)) for role in "qkv"]
        return box

    def with_contiguous(self, arguments: Iterable[str]) -> KernelBox:
        return self.with_arguments({name: self.named[name].contiguous() for name in arguments})

    def run(self, **replaced: Tensor) -> Tensor:
        """On copies, since a kernel may write to its arguments."""
        named = self._copies(_copy)
        for role, values in replaced.items():
            name, pick = self.slots[role]
            pick(named[name]).copy_(values)
        with self._apart():
            # A kernel may hand out the same workspace every time.
            return self._output(named).clone()

    def run_exactly(self) -> Tensor:
        named = self._copies(replica)
        with self._apart():
            return self._output(named).clone()

    def gradients(self, incoming: Tensor) -> dict[str, Tensor]:
        """By role, from a fresh forward pass."""
        named = self._copies(replica)
        leaves = [named[name].requires_grad_() for name in self._learned]
        with self._apart():
            found = differentiate(self._output(named), leaves, incoming, allow_unused=True)
        by_name = {name: each for name, each in zip(self._learned, found) if each is not None}
        return {
            role: s.pick(by_name[s.name]) for role, s in self.slots.items() if s.name in by_name
        }

    def _copies(self, of: Arrange) -> dict[str, Any]:
        return {n: of(t) if is_plain(t) else t for n, t in self.named.items()}

    def _output(self, named: dict[str, Any]) -> Tensor:
        device = self.given("q").device.type
        with (
            torch.autocast(device, self._autocast) if self._autocast else nullcontext(),
            _on_default_device(),
        ):
            returned = self._apply(*named.values())
        out: Tensor = returned[0] if isinstance(returned, tuple) else returned
        return out

    @contextmanager
    def _apart(self) -> Iterator[None]:
        try:
            others = [value for value in self.named.values() if not is_plain(value)]
            state = KernelState([self._function, *others])
        except LastingState:
            self.has_lasting_state = True
            raise
        with (
            state.restored(),
            self.random.rewound(),
            _empty_is_nan(),
            redirect_stdout(io.StringIO()),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            yield
