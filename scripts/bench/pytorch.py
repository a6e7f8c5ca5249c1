"""Prints the median milliseconds of PyTorch's float32 forward and backward for each shape."""

import json
import statistics
import sys
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def median_ms(heads: int, length: int, dim: int, causal: bool) -> float:
    q, k, v, grad_out = (
        torch.randn(1, heads, length, dim, device=DEVICE, requires_grad=True) for _ in range(4)
    )
    times = []
    for _ in range(9):
        start = time.perf_counter()
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        torch.autograd.grad(out, (q, k, v), grad_out)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


where = "CUDA" if DEVICE == "cuda" else f"the CPU, {torch.get_num_threads()} threads"
medians = [median_ms(**shape) for shape in json.loads(sys.argv[1])]
print(json.dumps({"name": f"PyTorch {torch.__version__} on {where}", "ms": medians}))
