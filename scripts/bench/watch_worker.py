"""Trains a model a few steps for each line on its input, and prints how long they took.

Arguments: the model, the device, and `anomaly` to train in anomaly mode.
"""

from __future__ import annotations

import hashlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

name, device, *flags = sys.argv[1:]
Loss = Callable[[], Tensor]


def encoder(dropout: float, width: int, batch: int, length: int) -> tuple[nn.Module, Loss]:
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout, batch_first=True)
    model = nn.TransformerEncoder(layer, 4).to(device)
    x, target = torch.randn(2, batch, length, width, device=device)
    return model, lambda: nn.functional.mse_loss(model(x), target)


def tiny_layers() -> tuple[nn.Module, Loss]:
    """So small that the probe's own Python is most of what it adds."""
    model = nn.Sequential(*(TinyLayer() for _ in range(24))).to(device)
    x = torch.randn(2, 8, 16, device=device)
    return model, lambda: model(x).square().mean()


class TinyLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(16, 48)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.projection(x).view(2, 8, 3, 2, 8).permute(2, 0, 3, 1, 4)
        out = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + 0.1 * out.transpose(1, 2).flatten(2)


def language_model(batch: int, length: int, **options: Any) -> tuple[nn.Module, Loss]:
    transformers = importlib.import_module("transformers")
    if options:  # the same shape with random weights, where nothing can be downloaded
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**options))
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model.to(device).train()
    ids = torch.randint(50_000, (batch, length), device=device)

    def loss() -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            value: Tensor = model(ids, labels=ids).loss
        return value

    return model, loss


MODELS: dict[str, Callable[[], tuple[nn.Module, Loss]]] = {
    "tiny": tiny_layers,
    "encoder": lambda: encoder(0.1, 256, 4, 128),
    "encoder-no-dropout": lambda: encoder(0.0, 256, 4, 128),
    "encoder-wide": lambda: encoder(0.1, 1024, 16, 512),
    "distilgpt2": lambda: language_model(2, 64),
    "gpt2-shaped": lambda: language_model(8, 1024, n_layer=12),
}

torch.manual_seed(0)
model, loss = MODELS[name]()
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
if "anomaly" in flags:
    torch.autograd.set_detect_anomaly(True)
for line in sys.stdin:
    began = time.perf_counter()
    for _ in range(int(line)):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    if device == "cuda":
        torch.cuda.synchronize()
    print((time.perf_counter() - began) / int(line), flush=True)
weights = torch.cat([each.detach().flatten() for each in model.parameters()]).cpu()
peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
print(hashlib.sha256(weights.numpy().tobytes()).hexdigest(), peak)
