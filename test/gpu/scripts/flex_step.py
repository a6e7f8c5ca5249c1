"""One step of compiled flex_attention, as PyTorch compiles and launches it by default.

The argument is JSON: `dim`, `dtype`, and perhaps `bias`, `options`, `inModel` and `workers`.
"""

import json
import sys

import torch
from torch._inductor.async_compile import AsyncCompile
from torch.nn.attention.flex_attention import BlockMask, flex_attention

LENGTH, BLOCK = 1024, 128
settings = json.loads(sys.argv[1])
dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[settings["dtype"]]
if settings.get("workers"):
    # Until its workers are ready, Inductor compiles in this process.
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()

torch.manual_seed(0)
q, k, v = (
    torch.randn(1, 1, LENGTH, settings["dim"], dtype=dtype, device="cuda", requires_grad=True)
    for _ in range(3)
)
bias = torch.randn(LENGTH, LENGTH, dtype=dtype, device="cuda")
blocks = torch.arange(LENGTH // BLOCK, dtype=torch.int32, device="cuda")
causal = BlockMask.from_kv_blocks(
    (blocks + 1)[None, None],
    blocks.repeat(1, 1, len(blocks), 1),
    mask_mod=lambda b, h, i, j: i >= j,
)


def add_bias(score, b, h, i, j):
    return score + bias[i, j]


def model(*args, **kwargs):
    return flex_attention(*args, **kwargs) * 2


attend = torch.compile(model if settings.get("inModel") else flex_attention)
score_mod = add_bias if settings.get("bias") else None
out = attend(q, k, v, score_mod, causal, kernel_options=settings.get("options"))
out.backward(torch.randn_like(out))
print("finished", float(q.grad.float().norm()))
