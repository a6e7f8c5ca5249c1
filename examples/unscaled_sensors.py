"""Predicts engine wear from vibration spectra that nobody standardised.

Nothing crashes and the loss stays finite, yet attention's gradients are wrong from step 0.
Set STANDARDISE to True and check again.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STANDARDISE = False
BANDS, HEADS, WINDOWS = 128, 4, 48

torch.manual_seed(0)


class WearModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(BANDS, 3 * BANDS)
        self.head = nn.Sequential(nn.LayerNorm(BANDS), nn.Linear(BANDS, 1))

    def forward(self, spectra: Tensor) -> Tensor:
        q, k, v = self.qkv(spectra).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v)
        wear: Tensor = self.head(mixed.transpose(1, 2).flatten(2)).mean(dim=(1, 2))
        return wear


vibration = torch.randn(16, WINDOWS, BANDS)
spectra = vibration if STANDARDISE else 3000 + 0.5 * vibration
wear = 1 + vibration[..., 0].mean(dim=1)

model = WearModel()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for step in range(8):
    loss = F.mse_loss(model(spectra), wear)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
