"""Random calls whose results are right, though many look alarming. Each has a site of its own."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

random.seed(0)
torch.manual_seed(0)


class Site(nn.Module):
    def forward(self, *args, **kwargs):
        attend = F.scaled_dot_product_attention
        return attend(*args, **kwargs)  # attnscope: ignore[causal-alignment]


def mask_for(queries, keys, dtype):
    keep = (
        torch.rand(random.choice([(queries, keys), (2, 1, 1, keys), (1, 4, queries, keys)])) > 0.4
    )
    kind = random.choice(["boolean", "infinite", "lowest", "bias"])
    if kind == "boolean":
        return keep
    if kind == "bias":
        return (torch.randn(keep.shape) * 3).to(dtype).requires_grad_(random.random() < 0.7)
    if kind == "lowest":
        keep[..., 0] = True
    fill = -torch.inf if kind == "infinite" else torch.finfo(dtype).min
    return torch.zeros(keep.shape, dtype=dtype).masked_fill(~keep, fill)


sites = [Site() for _ in range(300)]
for site in sites:
    dtype = random.choice([torch.float32, torch.float16, torch.bfloat16, torch.float64])
    queries, keys = random.choice([1, 7, 33, 90]), random.choice([1, 2, 19, 70])
    shared = random.choice([(2, 4), (2, 4), (2, 2), (1, 4), (2, 1)])
    # Peaked rows, and a common offset in keys or values, make the true gradients tiny differences.
    q = torch.randn(2, 4, queries, 16) * random.choice([0, 1, 1, 5, 30])
    k = torch.randn(*shared, keys, 16) + random.choice([0, 0, 10])
    v = torch.randn(*shared, keys, 16) * random.choice([0, 1, 1, 20]) + random.choice([0, 0, 10])
    q, k, v = (tensor.to(dtype).requires_grad_() for tensor in (q, k, v))
    options = random.choice(
        [{}, {"is_causal": True}, {"attn_mask": mask_for(queries, keys, dtype)}]
    )
    options["dropout_p"] = random.choice([0, 0, 0, 0.1, 0.6])
    backends = [SDPBackend.MATH, *([SDPBackend.FLASH_ATTENTION] if random.random() < 0.75 else [])]
    with sdpa_kernel(backends):
        out = site(q, k, v, enable_gqa=shared == (2, 2), **options)
    incoming = random.choice([torch.randn(out.shape), torch.randn(16).expand(out.shape)])
    if random.random() < 0.2:
        incoming = incoming - incoming.mean(-2, keepdim=True)
    out.backward((incoming * random.choice([1, 1, 1e-6])).to(dtype))
