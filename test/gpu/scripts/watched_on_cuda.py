"""Runs for `watch` and `--compile compare` that only a GPU has."""

import os
from pathlib import Path

import torch
from torch import nn

from model import Model, at, attend, batch, blow_up, train


def encoder(dropout=0.1):
    layer = nn.TransformerEncoderLayer(128, 2, 128, dropout, batch_first=True, norm_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def in_half(model, dtype=torch.bfloat16):
    def run(x):
        with torch.autocast("cuda", dtype):
            return model(x).float().sin().mean()

    return run


def count_waits(samples, length, micro_batches):
    """Leaves the number of times that ten steps waited for the device beside the capture."""
    model = encoder()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    scaler, x = torch.amp.GradScaler(init_scale=4.0), torch.randn(samples, length, 128)

    def steps(count):
        for _ in range(count):
            optimizer.zero_grad()
            for _ in range(micro_batches):
                scaler.scale(in_half(model, torch.float16)(x)).backward()
            scaler.step(optimizer)
            scaler.update()

    steps(6)
    with torch.profiler.profile() as profile:
        steps(10)
    # The profiler ends with a cudaDeviceSynchronize of its own.
    waits = [
        e for e in profile.events() if e.name in ("cudaStreamSynchronize", "cudaEventSynchronize")
    ]
    Path(os.environ["WAITS"], str(samples)).write_text(str(len(waits)))


def healthy_small_calls():
    count_waits(2, 32, 1)


def healthy_large_calls_accumulated():
    count_waits(32, 2048, 3)


def compiled_encoder(dropout, steps, **options):
    model = encoder(dropout)
    compiled = torch.compile(model, fullgraph=True, **options)
    train(model, lambda _: torch.randn(4, 64, 128), steps, in_half(compiled))


def healthy_inductor():
    compiled_encoder(0.0, 12)


def healthy_inductor_with_dropout():
    compiled_encoder(0.1, 12)


def healthy_inductor_in_float32():
    model = Model()
    train(model, steps=3, run=torch.compile(model, fullgraph=True))


def healthy_cuda_graphs():
    compiled_encoder(0.0, 12, mode="reduce-overhead")


def healthy_captured_step():
    model, x = Model(), batch()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        train(model, lambda _: x, steps=2)
    torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x).backward()
        optimizer.step()
    graph.replay()
    torch.cuda.synchronize()


def faulty_inductor():
    model = Model()
    for layer in model.layers:
        layer.gain = torch.ones(())
    compiled = torch.compile(model, fullgraph=True)
    train(model, at(12, blow_up(model.layers[1], torch.tensor(1e5))), run=compiled)


def faulty_large_call():
    layer = nn.Linear(32, 32)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
    for step in range(6):
        q = layer(torch.randn(72, 32, 32, 32))
        k = q.clone()
        if step == 4:
            k[50, 3] *= 1e10
        attend(q, k, q).square().mean().backward()
        optimizer.step()
