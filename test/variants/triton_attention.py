"""A Triton kernel with attention's two products. Import it after mock_driver.install."""

import torch
import triton
import triton.language as tl


@triton.jit
def attend_tile(Q, K, V, OUT, keys, BLOCK: tl.constexpr, DIM: tl.constexpr):
    cells = tl.arange(0, BLOCK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    q = tl.load(Q + cells)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, keys, BLOCK):
        weights = tl.exp(tl.dot(q, tl.trans(tl.load(K + start * DIM + cells))))
        total += tl.dot(weights.to(tl.float16), tl.load(V + start * DIM + cells))
    tl.store(OUT + cells, total)


def tuned(*stages):
    configs = [triton.Config({"BLOCK": 32}, num_stages=each) for each in stages]
    return triton.autotune(configs, key=[])(attend_tile)


def arguments():
    return [*(torch.zeros(256, 32, dtype=torch.float16) for _ in range(4)), 256]
