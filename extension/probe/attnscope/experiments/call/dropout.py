"""Recovers a call's dropout mask by drawing the same random numbers again."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnscope.attention_call import Recovered
from attnscope.experiments.runner import Experiment, Runner
from attnscope.experiments.state.random_state import RandomState
from attnscope.tensors.access import leading_axes

LARGEST_MASK = 2**28
FUSED = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


_DROPOUT = Experiment("dropout", runs_script_code=False, expected_errors=(RuntimeError,))


class DropoutDraw:
    """Create it just before the call. It holds none of the call's tensors."""

    def __init__(
        self, inputs: dict[str, Tensor], dtype: torch.dtype, probability: float, causal: bool
    ) -> None:
        self._shapes = [inputs[role].shape for role in "qkv"]
        self._dtype, self._device = dtype, inputs["q"].device
        self._probability, self._causal = probability, causal
        self._state = RandomState(self._device, only_device=True)

    @staticmethod
    def is_repeatable(device: torch.device, probability: float) -> bool:
        return 0 < probability < 1 and device.type in ("cpu", "cuda")

    @property
    def shape(self) -> list[int]:
        """The shape of the attention weights."""
        q, k, _ = self._shapes
        return [*leading_axes(q, k), q[-2], k[-2]]

    def recover(self, runner: Runner, backend: str | None) -> Recovered | None:
        keep = runner.run(_DROPOUT, partial(self.keep_mask, backend)).value
        return None if keep is None else Recovered({"keep": keep})

    def keep_mask(self, backend: str | None) -> Tensor | None:
        if math.prod(self.shape) > LARGEST_MASK:
            return None
        if backend == "math" or self._device.type == "cpu":
            return self._from_dropout()
        return self.from_attention(FUSED[backend]) if backend in FUSED else None

    def _from_dropout(self) -> Tensor:
        wide = torch.promote_types(self._dtype, torch.float32)
        with self._state.rewound():
            ones = torch.ones(self.shape, dtype=wide, device=self._device)
            return torch.dropout(ones, self._probability, True) != 0

    def from_attention(self, backend: SDPBackend) -> Tensor:
        """With equal scores and identity columns as v, the output is the mask."""
        *leading, queries, keys = self.shape
        head_dim, value_dim = self._shapes[0][-1], self._shapes[2][-1]
        keep = torch.empty(self.shape, dtype=torch.bool, device=self._device)
        q, k, v = (
            keep.new_zeros([*leading, *size], dtype=self._dtype)
            for size in ((queries, head_dim), (keys, head_dim), (keys, value_dim))
        )
        for first in range(0, keys, value_dim):
            v.zero_()[..., first:, :].diagonal(dim1=-2, dim2=-1).fill_(1)
            with self._state.rewound(), sdpa_kernel(backend):
                out = torch.ops.aten.scaled_dot_product_attention(
                    q, k, v, None, self._probability, self._causal
                )
            keep[..., first : first + value_dim] = out[..., : keys - first] != 0
        return keep
