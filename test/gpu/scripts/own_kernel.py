"""One step through the Triton kernel. The argument is JSON: `dim`, and the kernel's settings."""

import json
import sys

import torch
import triton_flash

settings = json.loads(sys.argv[1])
torch.manual_seed(0)
shape = (2, 2, 128, settings.pop("dim", 32))
q, k, v = (torch.randn(shape, device="cuda").half().requires_grad_() for _ in range(3))
out = triton_flash.attention(**settings)(q, k, v)
merged = out.transpose(1, 2).flatten(2)
(merged * torch.randn_like(merged, memory_format=torch.contiguous_format)).sum().backward()
