"""Fine-tunes on prompts that are padded on the left.

A padding token may see no key at all, and the mask says so with float32's minimum. The loss is
finite, but the fused backward cannot rebuild those rows' weights, and its gradients are wrong.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WORDS, WIDTH, HEADS, LENGTH = 50, 32, 2, 32

torch.manual_seed(0)


class Assistant(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.predict = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        earlier = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril()
        visible = earlier & (tokens != 0)[:, None, None, :]
        mask = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        x = self.embed(tokens)
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        logits: Tensor = self.predict(x + mixed.transpose(1, 2).flatten(2))
        return logits


prompts = torch.randint(1, WORDS, (2, LENGTH))
prompts[1, :9] = 0

model = Assistant()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(6):
    loss = F.cross_entropy(model(prompts)[:, :-1].mT, prompts[:, 1:], ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
