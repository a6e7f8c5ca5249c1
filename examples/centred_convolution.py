"""A next-token model whose attention is causal, and whose convolution is not.

Nothing fails, but each position can read the token that it must predict.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WORDS, WIDTH, HEADS, LENGTH = 50, 32, 4, 20

torch.manual_seed(0)


class Writer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.local = nn.Conv1d(WIDTH, WIDTH, 5, groups=WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.predict = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        x = x + self.local(F.pad(x.mT, (2, 2))).mT
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        logits: Tensor = self.predict(x + mixed.transpose(1, 2).flatten(2))
        return logits


model = Writer()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for step in range(6):
    text = torch.randint(WORDS, (4, LENGTH + 1))
    loss = F.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
