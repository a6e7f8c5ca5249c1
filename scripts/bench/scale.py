"""Time, memory and disk of a run and of its report, at ten times the usual: `scale.py NODE`."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).absolute().parents[2]
TRAINING = """
import sys, torch
steps, layers, length = map(int, sys.argv[1:])
projections = torch.nn.ModuleList(torch.nn.Linear(16, 48) for _ in range(layers))
optimizer = torch.optim.SGD(projections.parameters(), 1e-4)
for _ in range(steps):
    x = torch.randn(1, 2, length, 16)
    for project in projections:
        x = x + 0.1 * torch.nn.functional.scaled_dot_product_attention(*project(x).chunk(3, -1))
    optimizer.zero_grad()
    x.square().mean().backward()
    optimizer.step()
"""
# Steps, calls in a step, and length.
SIZES = {
    "check": [(50, 4, 256), (500, 4, 256), (50, 40, 256), (50, 4, 2560)],
    "watch": [(10_000, 2, 8), (100_000, 2, 8)],
}


def measure(command: list[str], **environment: str) -> str:
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen(command, env=os.environ | environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{command} failed")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


# The engine outlives the command by a moment, so the command's own figures would not include it.
ENGINE = """
const engine = require('node:child_process').fork(process.argv[1], { execArgv: [] });
engine.on('message', ({ type }) => type === 'progress' || engine.disconnect());
engine.send({ id: 0, method: 'report', params: { capture: process.argv[2], roots: [] } });
"""

measure([sys.executable, "-c", "import torch._dynamo"])  # the first import reads from the disk
for mode, sizes in SIZES.items():
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            script, capture = Path(folder, "train.py"), Path(folder, "capture")
            script.write_text(TRAINING)
            arguments = [str(script), *map(str, size)]
            alone = measure([sys.executable, *arguments])
            options = ["--out", str(capture), *(["--check"] if mode == "check" else [])]
            probed = measure(
                [sys.executable, "-m", "attnscope", *options, *arguments],
                PYTHONPATH=str(ROOT / "extension" / "probe"),
            )
            report = measure(
                [sys.argv[1], "-e", ENGINE, str(ROOT / "dist/engine.js"), str(capture)]
            )
            disk = sum(file.stat().st_size for file in capture.rglob("*")) / 2**20
            print(f"{mode} {size}: alone {alone}; probed {probed}; report {report}; {disk:.2f} MB")
