"""What the experiments on a whole model add to a check, in seconds and in forward passes."""

from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM  # type: ignore[import-not-found]

import attnscope
from attnscope import torch_api

TURNS = 3
SIZES = {"small": (32, 2, 16), "large": (512, 6, 192)}


def use(model: nn.Module, length: int) -> None:
    """Two steps on padded batches, then generation."""
    mask = (torch.arange(length) < torch.tensor([[length], [length // 2]])).long()
    ids = torch.randint(3, 1000, mask.shape) * mask
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3)
    for _ in range(2):
        model(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval().generate(
        ids.flip(1), attention_mask=mask.flip(1), min_new_tokens=8, max_new_tokens=8
    )  # type: ignore[operator]


def checked(model: nn.Module, length: int, *, with_experiments: bool) -> tuple[float, int]:
    torch_api.EXPERIMENTS.is_on = with_experiments
    with tempfile.TemporaryDirectory() as folder:
        # A file's size is the one count that an experiment does not restore.
        counter = Path(folder, "passes")

        def count(*_: object) -> None:
            with counter.open("a") as file:
                file.write("x")

        with model.register_forward_pre_hook(count):
            began = time.perf_counter()
            with attnscope.watch(Path(folder, "capture"), check=True):
                use(model, length)
            return time.perf_counter() - began, counter.stat().st_size


for name, (width, layers, length) in SIZES.items():
    config = AutoConfig.for_model(
        "llama",
        vocab_size=1000,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        pad_token_id=0,
    )
    llama = AutoModelForCausalLM.from_config(config)
    use(llama, length)
    turns = [
        [checked(llama, length, with_experiments=each) for each in (False, True)]
        for _ in range(TURNS)
    ]
    without, with_them = (statistics.median(turn[at][0] for turn in turns) for at in (0, 1))
    passes = max(turn[1][1] - turn[0][1] for turn in turns)
    print(
        f"{name}: {without:.2f} s without, {with_them - without:.2f} s more with them "
        f"(ratio {with_them / without:.2f}), {passes} more forward passes"
    )
