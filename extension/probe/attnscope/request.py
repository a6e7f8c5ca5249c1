"""The arguments of one `scaled_dot_product_attention` call, as its kernel receives them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from attnscope.storage import SAFETENSORS_DTYPES
from attnscope.tensors import is_plain

_POSITIONAL = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
_ROLES = {"q": "query", "k": "key", "v": "value", "mask": "attn_mask"}


def reduces_float32_matmul() -> bool:
    """Whether float32 products may run in TensorFloat-32 or bfloat16."""
    try:
        return torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # set per backend, through the newer API
        return True


def enabled_backends() -> list[str]:
    """What `sdpa_kernel` has left switched on. The switches work without a GPU too."""
    switches = {
        "flash": torch.backends.cuda.flash_sdp_enabled(),
        "efficient": torch.backends.cuda.mem_efficient_sdp_enabled(),
        "cudnn": torch.backends.cuda.cudnn_sdp_enabled(),
        "math": torch.backends.cuda.math_sdp_enabled(),
    }
    return [name for name, is_on in switches.items() if is_on]


@dataclass
class Request:
    tensors: dict[str, Tensor]
    dropout: float
    causal: bool
    grouped: bool
    given_scale: float | None
    grad_enabled: bool
    autocast_dtype: torch.dtype | None

    @classmethod
    def parse(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Request | None:
        """None where PyTorch is about to refuse the arguments with its own TypeError."""
        named = {**dict(zip(_POSITIONAL, args)), **kwargs}
        tensors = {
            role: named[name] for role, name in _ROLES.items() if named.get(name) is not None
        }
        if not {"q", "k", "v"} <= tensors.keys():
            return None
        if not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
            return None
        device = tensors["q"].device.type
        casts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        return cls(
            tensors,
            dropout=named.get("dropout_p", 0.0),
            causal=named.get("is_causal", False),
            grouped=named.get("enable_gqa", False),
            given_scale=named.get("scale"),
            grad_enabled=torch.is_grad_enabled(),
            autocast_dtype=torch.get_autocast_dtype(device) if casts else None,
        )

    @property
    def scale(self) -> float:
        if self.given_scale is None:
            return 1 / math.sqrt(self.tensors["q"].size(-1))
        return float(self.given_scale)

    @property
    def differentiated(self) -> list[str]:
        return [role for role in "qkv" if self.grad_enabled and self.tensors[role].requires_grad]

    @property
    def learns_mask(self) -> bool:
        return self.grad_enabled and "mask" in self.tensors and self.tensors["mask"].requires_grad

    def unreadable_reason(self) -> str | None:
        tensors = self.tensors.values()
        if any(tensor.is_nested for tensor in tensors):
            return "nested"
        if not all(is_plain(t) and t.dtype in SAFETENSORS_DTYPES for t in tensors):
            return "tensor-type"
        if any(t.numel() == 0 for t in tensors) or any(self.tensors[r].dim() < 2 for r in "qkv"):
            return "empty"
        return None

    def kernel_inputs(self) -> dict[str, Tensor]:
        """The patch sees tensors before autocast does, so it applies the same cast."""
        return {role: self._cast(tensor.detach()) for role, tensor in self.tensors.items()}

    def _cast(self, tensor: Tensor) -> Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
        return tensor.to(self.autocast_dtype) if self.autocast_dtype and eligible else tensor
