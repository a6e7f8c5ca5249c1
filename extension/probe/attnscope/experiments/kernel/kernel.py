"""Runs a script's attention kernel again, forward or backward, on chosen tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api
from attnscope.experiments.kernel.axis_order import AxisOrder
from attnscope.experiments.kernel.slots import Slot
from attnscope.experiments.runner import Experiment, isolated
from attnscope.experiments.state.random_state import RandomState
from attnscope.experiments.state.reachable import CannotRestore, saved_reachable_state
from attnscope.tensors.access import Arrange, autocast_dtype_for, is_plain, version_of

KERNEL_RERUN = Experiment(
    "kernel", may_run_on_ranks=True, seconds_for_one=10, seconds_for_all=60, needs=torch_api.KERNELS
)
_MAX_STORAGE_COPY_BYTES = 2**30


def apply_alike(apply: Callable[..., Any], keywords: list[str], *values: Any) -> Any:
    """The last values go by keyword, as the script's did."""
    positional = len(values) - len(keywords)
    return apply(*values[:positional], **dict(zip(keywords, values[positional:])))


def _copy(tensor: Tensor) -> Tensor:
    """A copy with the same strides, since a kernel may require them."""
    if any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride())):
        return tensor.detach().contiguous()
    empty = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return empty.copy_(tensor.detach())


def copy_with_storage(tensor: Tensor) -> Tensor:
    """Copies the whole storage, since a kernel that assumes other strides reads the gaps."""
    storage = tensor.untyped_storage()
    if storage.nbytes() > _MAX_STORAGE_COPY_BYTES:
        return _copy(tensor)
    return tensor.new_empty(0).set_(
        storage.clone(),  # type: ignore[no-untyped-call]
        tensor.storage_offset(),
        tensor.shape,
        tensor.stride(),
    )


@contextmanager
def _empty_is_nan() -> Iterator[None]:
    """Makes `torch.empty` fill with NaN. The public switch would import the compiler."""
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


class Kernel:
    """Create it just before the real call, so that each rerun draws the same random numbers."""

    def __init__(
        self,
        function: type,
        apply: Callable[..., Any],
        named: dict[str, Any],
        slots: dict[str, Slot],
    ) -> None:
        self._function, self._apply, self.slots = function, apply, slots
        # Its state cannot be restored, so it is never run again.
        self.has_unrestorable_state = False
        self.inputs = list(dict.fromkeys(slot.name for slot in slots.values()))
        self.named = {n: t.detach() if isinstance(t, Tensor) else t for n, t in named.items()}
        self._learned = [n for n, t in named.items() if is_plain(t) and t.requires_grad]
        q = self.given("q")
        self._autocast = autocast_dtype_for(q)
        self._versions = [version_of(self.given(role)) for role in "qkv"]
        self.random = RandomState(q.device)
        # A 16-bit dtype that the real call was seen to use inside.
        self.inner_dtype: torch.dtype | None = None
        # Whether the real call may return memory that it never initialised.
        self.allocates_empty = False
        # Nothing but an `exp` among its operations suggests attention.
        self.has_only_exp = False
        # Among several results.
        self.output_place = 0

    @property
    def epsilon(self) -> float:
        q = self.given("q")
        # Triton multiplies float32 as TensorFloat-32, which has float16's precision.
        usual = torch.float16 if q.is_cuda else torch.float32
        dtypes = (q.dtype, usual, self.inner_dtype, self._autocast)
        return max(torch.finfo(dtype).eps for dtype in dtypes if dtype is not None)

    @property
    def is_intact(self) -> bool:
        """Whether nothing has written to q, k and v, the kernel included."""
        return self._versions == [version_of(self.given(role)) for role in "qkv"]

    def repeats(self, out: Tensor) -> bool:
        """Whether a rerun gives the same output. One with state or its own generator does not."""
        again = self.run().float()
        real = out.float().where(again.isfinite(), 0)
        again = again.nan_to_num(0, 0, 0)
        return bool((again - real).norm() <= 8 * self.epsilon * real.norm())

    def given(self, role: str) -> Tensor:
        name, pick = self.slots[role]
        return pick(self.named[name])

    def out_shape(self, axes: AxisOrder) -> list[int]:
        """In q's axis order."""
        shape = list(self.given("q").shape)
        shape[axes.dim] = self.given("v").size(axes.dim)
        return shape

    @property
    def roles(self) -> dict[str, str]:
        """The role of each argument with two or more axes: "q" or "kv", say, or else its name."""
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

    def with_arguments(self, changed: dict[str, Any]) -> Kernel:
        kernel = copy.copy(self)
        kernel.named = {**self.named, **changed}
        kernel._versions = [version_of(kernel.given(role)) for role in "qkv"]
        return kernel

    def with_contiguous(self, arguments: Iterable[str]) -> Kernel:
        return self.with_arguments({name: self.named[name].contiguous() for name in arguments})

    def run(self, **replaced: Tensor) -> Tensor:
        """Runs forward on copies, since a kernel may write to its arguments."""
        named = self._copies(_copy)
        for role, values in replaced.items():
            name, pick = self.slots[role]
            pick(named[name]).copy_(values)
        with self._isolated():
            # A kernel may return the same workspace every time.
            return self._output(named).clone()

    def run_exactly(self) -> Tensor:
        named = self._copies(copy_with_storage)
        with self._isolated():
            return self._output(named).clone()

    def gradients(self, incoming: Tensor) -> dict[str, Tensor]:
        """Runs forward and backward, and returns the gradients by role."""
        named = self._copies(copy_with_storage)
        leaves = [named[name].requires_grad_() for name in self._learned]
        with self._isolated():
            found = torch.autograd.grad(self._output(named), leaves, incoming, allow_unused=True)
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
        is_several = isinstance(returned, (tuple, list))
        out: Tensor = returned[self.output_place] if is_several else returned
        return out

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        others = [value for value in self.named.values() if not is_plain(value)]
        state = saved_reachable_state([self._function, *others])
        try:
            with isolated(self.random, state), _empty_is_nan():
                yield
        except CannotRestore:
            self.has_unrestorable_state = True
            raise
