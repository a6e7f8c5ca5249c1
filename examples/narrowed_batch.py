"""Takes a micro-batch from a nested tensor of sentences.

narrow() keeps the whole buffer and drops only the sizes of the other sentences, so the items
that are left no longer cover it, and attention raises.
"""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS = 16, 2

torch.manual_seed(0)

encode = nn.Linear(WIDTH, WIDTH)
sentences = [torch.randn(length, WIDTH) for length in (6, 11, 4, 9, 7, 13)]

by_head = [encode(words).unflatten(-1, (HEADS, -1)).transpose(0, 1) for words in sentences]
batch = torch.nested.as_nested_tensor(by_head)
micro_batch = batch.narrow(0, 0, 4)
mixed = F.scaled_dot_product_attention(micro_batch, micro_batch, micro_batch)
loss = torch.stack([item.square().mean() for item in mixed.unbind()]).mean()
loss.backward()
