"""Gives the CPU's autocast the casts that only CUDA's has.

Without them `exp` or `sum` would overflow in float16 where a GPU computes in float32. The lists
follow ATen/autocast_mode.h. As kernels of the dispatcher, they also hold inside composite
operators, in every thread and under torch.compile.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnscope import torch_api

Policy = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

_LOWER = """
    _convolution convolution addmv addr einsum mv chain_matmul linalg_multi_dot
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
"""
_FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan
    pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm rms_norm
    group_norm frobenius_norm.dim nuclear_norm nuclear_norm.dim cosine_similarity dist pdist renorm
    logsumexp norm.Scalar norm.ScalarOpt_dim upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d
    upsample_bicubic2d _upsample_bicubic2d_aa
"""
_FLOAT32_UNLESS_TOLD = """
    softmax.int log_softmax.int cumprod cumsum linalg_vector_norm linalg_matrix_norm
    linalg_matrix_norm.str_ord sum sum.dim_IntList
"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot index_put tensordot scatter_add"

_AUTOCAST = torch_api.DispatchKeySet(torch_api.AUTOCAST_CPU_KEY)
# The registered kernels are removed when this object is freed.
_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    has_kernel = torch_api.has_kernel
    policies = {
        _LOWER: _lower,
        _FLOAT32: _float32,
        _FLOAT32_UNLESS_TOLD: _float32_unless_told,
        _WIDEST: _widest,
    }
    for names, policy in policies.items():
        for name in names.split():
            # The lists vary a little by release.
            qualified = f"aten::{name}"
            if has_kernel(qualified, "AutocastCUDA") and not has_kernel(qualified, "AutocastCPU"):
                _library.impl(name, functools.partial(_run, name, policy), "AutocastCPU")


def _run(name: str, policy: Policy, /, *args: Any, **kwargs: Any) -> Any:
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    with torch_api.ExcludeDispatchKeys(_AUTOCAST), torch_api.DisableTorchFunction():
        return policy(operator, args, kwargs)


def _is_eligible(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64


def _in_dtype(dtype: torch.dtype, operator: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = torch_api.tree_map(
        lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs)
    )
    return operator(*args, **kwargs)


def _lower(operator: Any, args: Any, kwargs: Any) -> Any:
    return _in_dtype(torch.get_autocast_dtype("cpu"), operator, args, kwargs)


def _float32(operator: Any, args: Any, kwargs: Any) -> Any:
    return _in_dtype(torch.float32, operator, args, kwargs)


def _float32_unless_told(operator: Any, args: Any, kwargs: Any) -> Any:
    is_told = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    if _is_eligible(args[0]) and not is_told:
        kwargs = {**kwargs, "dtype": torch.float32}
    return operator(*args, **kwargs)


def _widest(operator: Any, args: Any, kwargs: Any) -> Any:
    is_wide = any(
        _is_eligible(x) and x.dtype == torch.float32 for x in torch_api.tree_leaves((args, kwargs))
    )
    return (_float32 if is_wide else _lower)(operator, args, kwargs)
