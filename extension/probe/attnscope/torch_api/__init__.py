"""Every private name of PyTorch's that the probe uses, with the features that need it.

Where a name is missing, its features are turned off and reported. Code that still runs then gets
the `otherwise` value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnscope.base.frames import is_called_from
from attnscope.torch_api.features import (
    Feature,
    private,
    private_attribute,
    private_field,
    private_later,
)

RECORDING = Feature("recording")
SDPA = Feature("sdpa")
OPERATIONS = Feature("operations")
GRADIENTS = Feature("gradients")
CUDA = Feature("cuda")
COMPILED = Feature("compiled")
COMPARISON = Feature("comparison")
FLEX = Feature("flex")
NESTED = Feature("nested")
KERNELS = Feature("kernels")
TRITON = Feature("triton")
LINES = Feature("lines")
LOSS_SCALE = Feature("loss-scale")
RERUN = Feature("rerun")
EXPERIMENTS = Feature("experiments")
RANKS = Feature("ranks")
ON_CPU = Feature("on-cpu")
SPEED = Feature("speed")

Guard = Callable[[], AbstractContextManager[Any]]


def _returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


def _norms_one_by_one(tensors: list[Tensor], order: int, dtype: torch.dtype) -> list[Tensor]:
    return [torch.linalg.vector_norm(each, order, dtype=dtype) for each in tensors]


# Hiding the probe's own arithmetic from the script.
DisableTorchFunction: Guard = private(
    "torch._C.DisableTorchFunction", RECORDING, ON_CPU, otherwise=nullcontext
)
DisableTorchDispatch: Guard = private(
    "torch._C._DisableTorchDispatch", RECORDING, otherwise=nullcontext
)
DisableAutocast: Guard = private("torch._C._DisableAutocast", RECORDING, otherwise=nullcontext)
EnableTorchFunction: Guard = private("torch._C._EnableTorchFunction", FLEX, KERNELS)
set_grad_enabled = private("torch._C._set_grad_enabled", SPEED, otherwise=torch.set_grad_enabled)

# Tensors.
_version = private("torch.Tensor._version", RECORDING)
version: Callable[[Tensor], int] = _version.__get__ if _version else _returning(0)
_base = private("torch.Tensor._base", OPERATIONS)
base: Callable[[Tensor], Tensor | None] = _base.__get__ if _base else _returning(None)
foreach_norm = private("torch._foreach_norm", SPEED, otherwise=_norms_one_by_one)
preserve_version = private(
    "torch.autograd.grad_mode._unsafe_preserve_version_counter",
    KERNELS,
    COMPARISON,
    RERUN,
    EXPERIMENTS,
)
set_deterministic_algorithms = private("torch._C._set_deterministic_algorithms", KERNELS)
default_device = private_attribute("torch.utils._device.CURRENT_DEVICE", KERNELS)
DeviceContext = private("torch.utils._device.DeviceContext", KERNELS, ON_CPU)
tree_leaves = private("torch.utils._pytree.tree_leaves", FLEX, COMPARISON, ON_CPU)
tree_map = private("torch.utils._pytree.tree_map", COMPARISON, ON_CPU, EXPERIMENTS)

# Nested tensors.
nested_sizes = private("torch.Tensor._nested_tensor_size", NESTED)
nested_strides = private("torch.Tensor._nested_tensor_strides", NESTED)
nested_starts = private("torch.Tensor._nested_tensor_storage_offsets", NESTED)
jagged_values = private_field("NestedTensor#_values", NESTED)
jagged_offsets = private_field("NestedTensor#_offsets", NESTED)
jagged_lengths = private_field("NestedTensor#_lengths", NESTED)
ragged_axis = private_field("NestedTensor#_ragged_idx", NESTED)
jagged_cache = private_field("NestedTensor#_metadata_cache", NESTED)

# Function modes.
push_mode = private("torch.overrides._push_mode", OPERATIONS, KERNELS, ON_CPU)
pop_mode = private("torch.overrides._pop_mode", OPERATIONS, KERNELS, ON_CPU)
current_mode: Callable[[], TorchFunctionMode | None] = private(
    "torch.overrides._get_current_function_mode", OPERATIONS, ON_CPU, otherwise=_returning(None)
)
mode_stack: Callable[[], list[TorchFunctionMode]] = private(
    "torch.overrides._get_current_function_mode_stack", OPERATIONS, ON_CPU
)
is_any_mode_enabled: Callable[[], bool] = private(
    "torch._C._is_torch_function_mode_enabled", COMPILED, otherwise=_returning(True)
)

# Autograd.
with torch.inference_mode(False), torch.enable_grad():
    _node = torch.zeros(1, device="cpu", requires_grad=True).clone().grad_fn
private("Node#_sequence_nr", GRADIENTS, instance=_node)
next_sequence_number: Callable[[], int] = private(
    "torch._C._autograd._get_sequence_nr", GRADIENTS, otherwise=_returning(0)
)
current_node = private("torch._C._current_autograd_node", GRADIENTS, otherwise=_returning(None))
_graph_task = private("torch._C._current_graph_task_id", GRADIENTS, otherwise=_returning(-1))
run_backward = private_attribute("torch.autograd._engine_run_backward", GRADIENTS, ON_CPU)
scale_of_scaler = private_field("GradScaler#_scale", LOSS_SCALE)
format_stack = private_attribute("torch.fx.traceback.format_stack", LINES)
has_preserved_node_meta = private("torch.fx.traceback.has_preserved_node_meta", LINES)
# New in PyTorch 2.8, and only a shortcut.
saved_tensors_hooks = private("torch._C._autograd._top_saved_tensors_default_hooks")
module_call = private("torch.nn.Module._call_impl", RERUN, EXPERIMENTS)
MODULE_CALL = "_call_impl"
global_module_hooks = [
    private(f"torch.nn.modules.module._global_forward{kind}_hooks", EXPERIMENTS)
    for kind in ("_pre", "")
]
without_dispatch_modes: Guard = private(
    "torch.utils._python_dispatch._disable_current_modes", EXPERIMENTS
)

# Attention. If the private alias is missing, only the public function is patched.
sdpa = private_attribute("torch._C._nn.scaled_dot_product_attention")
register_builtin = private("torch.jit._builtins._register_builtin", SDPA, OPERATIONS, ON_CPU)
_operator_schema = private_field("OpOverload#_schema", COMPILED)
OPERATOR_FUNCTION = "_op"
_operator_function = private_field(f"OpOverload#{OPERATOR_FUNCTION}", COMPILED)

_custom_ops = private_later("torch._library.custom_ops.OPDEFS", KERNELS)
_custom_op_forward = private_field("CustomOpDef#_init_fn", KERNELS)
_custom_op_backward = private_field("CustomOpDef#_backward_fn", KERNELS)

# Tracing and compiling.
is_jit_tracing: Callable[[], bool] = private(
    "torch._C._is_tracing", SPEED, otherwise=lambda: is_called_from("torch.jit._trace")
)
set_eval_frame = private(
    "torch._C._dynamo.eval_frame.set_eval_frame", COMPILED, otherwise=_returning(None)
)
compile_context = private(
    "torch._guards.CompileContext.try_get", COMPILED, otherwise=_returning(None)
)
_dispatch_mode = private("torch._C._get_dispatch_mode", SPEED)
_proxy_key = private("torch._C._TorchDispatchModeKey.PROXY", SPEED)
skip_code = private_later("torch._dynamo.eval_frame.skip_code", COMPILED)
patch_inductor_config = private_later("torch._inductor.config.patch", COMPARISON)
patch_functorch_config = private_later("torch._functorch.config.patch", COMPARISON)
CachingAutotuner = private_later(
    "torch._inductor.runtime.triton_heuristics.CachingAutotuner", TRITON
)
# Bound now, since `--cpu` replaces it.
_is_cuda_initialized: Callable[[], bool] = torch.cuda.is_initialized
_is_stream_capturing = private(
    "torch._C._cuda_isCurrentStreamCapturing", CUDA, otherwise=_returning(True)
)

# `--cpu`.
DispatchKeySet = private("torch._C.DispatchKeySet", ON_CPU, RANKS)
AUTOCAST_CPU_KEY = private("torch._C.DispatchKey.AutocastCPU", ON_CPU)
ExcludeDispatchKeys = private("torch._C._ExcludeDispatchKeyGuard", ON_CPU, RANKS)
has_kernel = private("torch._C._dispatch_has_kernel_for_dispatch_key", ON_CPU)
get_math_sdp = private_attribute("torch._C._get_math_sdp_enabled", ON_CPU)
set_math_sdp = private_attribute("torch._C._set_sdp_use_math", ON_CPU)
SubgraphTracer = private_later("torch._dynamo.output_graph.SubgraphTracer", COMPILED)


def fused_backward(name: str) -> Any:
    """An operator of ATen's, if it has the schema and the function that are needed to wrap it."""
    op = private(f"torch.ops.aten.{name}.default", COMPILED)
    return op if op and argument_names(op) and _operator_function(op) else None


def is_operator(function: object) -> bool:
    """Whether it is one of `torch.ops`."""
    return type(function).__module__ == "torch._ops"


def argument_names(operator: Any) -> list[str]:
    schema = _operator_schema(operator) if hasattr(operator, "overloadpacket") else None
    return [argument.name for argument in schema.arguments] if schema else []


def is_functional(operator: Any) -> bool:
    """Whether it writes to none of its arguments."""
    schema = _operator_schema(operator) if hasattr(operator, "overloadpacket") else None
    return schema is not None and not schema.is_mutable


def custom_ops() -> Mapping[str, Any]:
    """By name, what `torch.library.custom_op` has returned."""
    return _custom_ops() or {}


def functions_of_custom_op(name: str) -> tuple[object, object] | None:
    """The forward and backward functions that `torch.library.custom_op` was given."""
    definition = custom_ops().get(name)
    return definition and (_custom_op_forward(definition), _custom_op_backward(definition))


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def saved_tensors(node: Any) -> Iterator[tuple[str, Any]]:
    """By the name of the argument or result. Those that are packed or freed are left out."""
    for raw in (name for name in dir(node) if name.startswith("_raw_saved_")):
        try:
            # Unpacking would rerun a checkpoint.
            if getattr(getattr(node, raw), "unpack_hook", None) is None:
                yield raw.removeprefix("_raw_saved_"), getattr(node, raw.removeprefix("_raw"))
        except RuntimeError:  # freed by an earlier backward, or overwritten
            continue


def is_in_backward() -> bool:
    return bool(_graph_task() != -1)


def is_capturing() -> bool:
    """Reading a value while a CUDA graph is captured would end the capture with an error."""
    return bool(_is_cuda_initialized() and _is_stream_capturing())


def is_making_fx_graph() -> bool:
    if _dispatch_mode is None or _proxy_key is None:
        return is_called_from("torch.fx.experimental.proxy_tensor")
    return _dispatch_mode(_proxy_key) is not None
