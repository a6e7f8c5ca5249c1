"""Private modules, functions and classes of PyTorch's that the probe recognises by name.

If one is renamed, the probe stops recognising it. Nothing raises.
"""

# Modules.
DYNAMO = "torch._dynamo"
DYNAMO_EVAL_FRAME = "torch._dynamo.eval_frame"
DYNAMO_CONSTANT_FOLDING = "torch._dynamo.variables.torch"
INDUCTOR_CONFIG = "torch._inductor.config"
INDUCTOR_CUDA_GRAPHS = "torch._inductor.cudagraph_trees"
INDUCTOR_AUTOTUNER = "torch._inductor.runtime.triton_heuristics"
JAGGED_SDPA = "torch.nested._internal.sdpa"
# They call torch.compile themselves, and cannot run without it.
SELF_COMPILING = ("torch._higher_order_ops", "torch.nn.attention")
# Raises the error of a custom operator that has no backward.
CUSTOM_OP_AUTOGRAD = "torch._library.autograd"

# Their hooks gather and shard weights and activations. FSDP2 moved in PyTorch 2.6.
FSDP_MODULES = ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp")
REPLICATE_MODULE = "torch.distributed._composable.replicate"
TENSOR_PARALLEL_MODULES = ("torch.distributed.tensor",)
# The namespaces of the operators that communicate. Functional collectives call the first.
COLLECTIVE_NAMESPACES = ("c10d", "symm_mem")

# Functions, as the stack or a function mode names them.
RUN_BACKWARD = "_engine_run_backward"
CHECKPOINT_RECOMPUTE = "recompute_fn"
COLLATE = "collate_tensor_fn"
PARSE_TO = "_parse_to"
SET_GRAD_ENABLED = "_set_grad_enabled"
FLEX_DEVICE_CHECK = "_validate_device"
# The Transformer layers' fast path, without the leading underscore.
FUSED_LAYERS = ("transformer_encoder_layer_fwd", "native_multi_head_attention")
# The operators that compiled code calls for attention's backward, and their backends.
FUSED_BACKWARDS = {
    "_scaled_dot_product_flash_attention_for_cpu_backward": "cpu-flash",
    "_scaled_dot_product_flash_attention_backward": "flash",
    "_scaled_dot_product_efficient_attention_backward": "efficient",
    "_scaled_dot_product_cudnn_attention_backward": "cudnn",
}

# Classes.
JAGGED_TENSOR = "NestedTensor"
FSDP_MODULE = "FSDPModule"
FSDP1_MODULE = "FullyShardedDataParallel"

# Attributes.
ORIGINAL_MODULE = "_orig_mod"
COMPILED_FUNCTION_MARK = "get_compiler_config"
AUTOCAST_ENABLED = "_enabled"
NODE_TRACEBACK = "traceback_"
PARAMETERS = "_parameters"
FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
GET_FSDP_STATE = "_get_fsdp_state"
FSDP_PRECISION = "_mp_policy"

# How the class names of autograd nodes begin.
LEAF_NODE = "AccumulateGrad"
CAST_NODE = "ToCopyBackward"
COMPILED_NODE = "CompiledFunction"
NESTED_VIEW_NODE = "NestedViewFromBuffer"
SDPA_NODE = "ScaledDotProduct"
# Jagged tensors call the kernels directly.
FUSED_NODES = (SDPA_NODE, "FlashAttention", "EfficientAttention", "CudnnAttention")
# A part of such a name, and its backend.
NODE_BACKENDS = {
    "ForCpu": "cpu-flash",
    "Flash": "flash",
    "Efficient": "efficient",
    "Cudnn": "cudnn",
}

# `Node.name()` of the nodes that only raise.
NOT_IMPLEMENTED_NODE = "torch::autograd::NotImplemented"
ONCE_DIFFERENTIABLE_NODE = "torch::autograd::Error"
