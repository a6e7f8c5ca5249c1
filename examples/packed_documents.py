"""Four documents packed into one sequence, each attending causally to itself.

Nothing is wrong here. The tiling view shows which tiles FlexAttention skips, and which it
computes although the mask leaves them empty. To check it with no GPU, set attnscope.gpu.
"""

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

LENGTHS = [200, 90, 260, 60]
TOKENS = sum(LENGTHS)

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
document = torch.arange(len(LENGTHS)).repeat_interleave(torch.tensor(LENGTHS)).to(device)


def within_document(sample: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return (query >= key) & (document[query] == document[key])


blocks = create_block_mask(within_document, 1, 1, TOKENS, TOKENS, device)
q, k, v = torch.randn(3, 1, 1, TOKENS, 16, dtype=torch.bfloat16, device=device, requires_grad=True)
out = torch.compile(flex_attention)(q, k, v, block_mask=blocks)
assert isinstance(out, Tensor)
out.backward(torch.randn_like(out))
