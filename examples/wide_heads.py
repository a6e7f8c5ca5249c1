"""FlexAttention with tiles that were tuned on an H100.

An RTX 4090 has less shared memory, and backward would not launch there. Set attnscope.gpu to
rtx4090 and check it on any machine.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

TUNED: Any = {"BLOCK_M1": 64, "BLOCK_N1": 64, "BLOCK_M2": 64, "BLOCK_N2": 64, "num_stages": 2}

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

q, k, v = torch.randn(3, 1, 1, 128, 256, dtype=torch.bfloat16, device=device, requires_grad=True)
attend = torch.compile(flex_attention)
out = attend(q, k, v, kernel_options=TUNED)
assert isinstance(out, Tensor)
out.backward(torch.randn_like(out))
