"""Trains with Lightning Fabric's DDP, which starts the second rank itself."""

import lightning
import torch

from model import STEPS, Writer, loss_of, print_weights

fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
model = Writer()
model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), 1e-3))
for step in range(STEPS):
    optimizer.zero_grad()
    fabric.backward(loss_of(model, step, fabric.global_rank))
    optimizer.step()
print_weights(model.parameters())
