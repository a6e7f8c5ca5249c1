"""One step of flex_attention through the real Inductor and Triton, on a GPU that runs nothing.

Arguments: the target, the head dim, `alone` or `model` for what is compiled, and kernel_options.
"""

import json
import os
import sys

import torch
from torch.nn.attention.flex_attention import flex_attention

import flex_call
import mock_gpu

sys.path.append(os.path.join(os.path.dirname(__file__), "..", "variants"))
import mock_driver

CARDS = {"sm_80": "NVIDIA A100-SXM4-80GB", "sm_89": "NVIDIA GeForce RTX 4090"}
target, dim, scope, options = sys.argv[1], int(sys.argv[2]), sys.argv[3], json.loads(sys.argv[4])
mock_gpu.install(target)
device = torch.cuda.get_device_properties()
device.name = CARDS[target]
mock_driver.install(int(target[3:]), device.shared_memory_per_block_optin)

from torch._inductor import config  # noqa: E402 - it reads the device as it loads

config.compile_threads = 1
config.triton.autotune_pointwise = False
for launcher in ("use_static_cuda_launcher", "use_static_triton_launcher"):
    if hasattr(config, launcher):
        setattr(config, launcher, False)


def model(*args, **kwargs):
    return flex_attention(*args, **kwargs) * 2


mask = flex_call.block_mask_of({"queries": 1024, "keys": 1024}, lambda b, h, i, j: i >= j)
attend = torch.compile(flex_attention if scope == "alone" else model)
q, k, v = (
    torch.empty(1, 2, 1024, dim, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    for _ in range(3)
)
out = attend(q, k, v, block_mask=mask, kernel_options=options or None)
out.backward(torch.empty_like(out))
