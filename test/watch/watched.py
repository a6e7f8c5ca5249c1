"""Runs for `watch`. Their faults come after the first steps, which are traced as by `check`."""

import os
import signal
import weakref
from functools import partial

import torch
from torch import nn

from model import NAN, Model, at, attend, batch, blow_up, spoiled_batch, train


def by_hand(q, k, v):
    weights = (q @ k.mT / 32**0.5).exp()  # exponentiates
    return weights / weights.sum(-1, keepdim=True) @ v


class FlashKernel(torch.autograd.Function):
    crashes = None

    @staticmethod
    def forward(ctx, q, k, v):
        if FlashKernel.crashes == "forward":
            os.kill(os.getpid(), signal.SIGSEGV)
        weights = (q @ k.mT / 32**0.5).exp()
        weights = weights / weights.sum(-1, keepdim=True)
        ctx.save_for_backward(q, k, v, weights)
        return weights @ v

    @staticmethod
    def backward(ctx, incoming):
        if FlashKernel.crashes == "backward":
            os.kill(os.getpid(), signal.SIGKILL)
        q, k, v, weights = ctx.saved_tensors
        slopes = incoming @ v.mT
        scores = weights * (slopes - (slopes * weights).sum(-1, keepdim=True)) / 32**0.5
        return scores @ k, scores.mT @ q, weights.mT @ incoming


def fails_in_the_middle(model, gain=1e5, **options):
    train(model, at(12, blow_up(model.layers[1], gain)), **options)


def faulty_large_scores():
    fails_in_the_middle(Model())


def faulty_checkpointed():
    fails_in_the_middle(Model(reentrant=False))


def faulty_reentrant():
    fails_in_the_middle(Model(reentrant=True))


def faulty_by_hand():
    fails_in_the_middle(Model(by_hand), 30)


def faulty_kernel():
    fails_in_the_middle(Model(FlashKernel.apply), 30)


def faulty_compiled():
    model = Model()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for layer in model.layers:
        layer.gain = torch.ones(())
    train(model, at(12, blow_up(model.layers[1], torch.tensor(1e5))), run=compiled)


def faulty_upstream():
    model = Model()

    def plant(x):
        return (x - x.amax() + 1e-3).log()  # logs

    train(model, at(12, lambda: setattr(model.layers[0], "plant", plant)))


def faulty_downstream(reentrant=None):
    model = Model(reentrant=reentrant)

    def plant(x):
        return x.relu().sqrt() + (x * 0).sqrt()  # roots

    train(model, at(12, lambda: setattr(model.layers[1], "plant", plant)))


def faulty_downstream_reentrant():
    faulty_downstream(reentrant=True)


def faulty_weights():
    model = Model()

    def spoil():
        model.embed.bias.register_hook(lambda gradient: gradient * NAN)

    train(model, at(12, spoil))


def faulty_loop_that_gives_up():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(20):
        loss = model(spoiled_batch() if step == 12 else batch())
        if loss.isnan():
            return
        loss.backward()
        optimizer.step()


def faulty_loop_that_skips_for_ever():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(1000):
        loss = model(spoiled_batch() if step >= 12 else batch())
        if loss.isnan():
            continue
        loss.backward()
        optimizer.step()


def faulty_batch_that_is_skipped():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(30):
        optimizer.zero_grad()
        model.layers[1].gain = 1e5 if step in (8, 25) else 1
        model(spoiled_batch() if step == 12 else batch()).backward()
        if step not in (8, 12):
            optimizer.step()


def faulty_climbing():
    model = Model()
    train(model, lambda step: setattr(model.layers[2], "gain", 1.05**step), steps=93)


def faulty_accumulating():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for micro in range(200):
        model.layers[1].gain = 1e5 if micro == 12 * 10 + 3 else 1
        model(batch()).backward()
        if micro % 10 == 9:
            optimizer.step()
            optimizer.zero_grad()


def faulty_large_call():
    """Too large to hold until the step's end, so it is cut on the device."""
    layer = nn.Linear(32, 32)
    optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
    x = torch.randn(72, 32, 32, 32)
    for step in range(6):
        q = layer(x)
        k = q[:, ::4].clone()
        if step == 4:
            k[50, 3] *= 1e10
        attend(q, k, q[:, ::4], enable_gqa=True).square().mean().backward()
        optimizer.step()


def faulty_reentrant_forward():
    train(Model(reentrant=True), at(12, spoiled_batch))


def faulty_in_a_closure():
    """As Lightning steps."""
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def closure(x):
        optimizer.zero_grad()
        model(x).backward()

    for step in range(20):
        optimizer.step(closure=partial(closure, spoiled_batch() if step == 12 else batch()))


def faulty_updated_by_hand():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(20):
        optimizer.zero_grad()
        model(spoiled_batch() if step == 12 else batch()).backward()
        for weight in model.parameters():
            weight.data -= 1e-3 * weight.grad


def faulty_frozen():
    model, head = Model().requires_grad_(False), nn.Linear(1, 1)
    train(head, at(12, spoiled_batch), run=lambda x: head(model(x)[None]))


def faulty_second_optimizer():
    model = Model()
    late = list(model.layers[2].parameters())
    early = [each for each in model.parameters() if all(each is not other for other in late)]
    optimizers = [torch.optim.SGD(weights, 1e-3) for weights in (late, early)]
    for step in range(20):
        model.layers[1].gain = 1e5 if step == 12 else 1
        model.zero_grad()
        model(batch()).backward()
        # A guard against spikes, which skips steps that are finite.
        for optimizer in optimizers if step not in (5, 6) else ():
            optimizer.step()


def faulty_last_update():
    model = Model()
    train(model, at(19, lambda: model.embed.bias.register_hook(lambda g: g * NAN) and None))


def unexplained_sigterm():
    train(Model(), at(40, lambda: os.kill(os.getpid(), signal.SIGTERM)), steps=50)


def healthy_compiled_once():
    torch._dynamo.config.error_on_recompile = True
    model = Model()
    train(model, run=torch.compile(model, backend="aot_eager", fullgraph=True))


def healthy_with_large_biases():
    """Under a checkpoint, no more than a few may outlive their layer's backward."""
    biases = weakref.WeakSet()

    def biased(q, k, v):
        bias = torch.zeros(2**22)
        biases.add(bias)
        return attend(q, k, v, bias[:144].view(12, 12))

    model = Model(biased, reentrant=False)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(6):
        for _ in range(3):
            model(batch()).backward()
        assert step < 4 or len(biases) <= 2
        optimizer.step()


def unexplained_segfault():
    train(Model(FlashKernel.apply), at(12, lambda: setattr(FlashKernel, "crashes", "forward")))


def unexplained_kill():
    train(Model(FlashKernel.apply), at(12, lambda: setattr(FlashKernel, "crashes", "backward")))


def healthy_encoder_with_dropout():
    layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2)
    train(model, lambda _: torch.randn(3, 5, 16), run=lambda x: model(x).sin().mean())


def healthy_large_steady_scores():
    model = Model()
    model.layers[0].gain = 100
    train(model, steps=60)


def healthy_one_spike():
    model = Model()
    train(model, lambda step: setattr(model.layers[0], "gain", 100 if step == 30 else 1), steps=60)


def healthy_loss_scaling():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=3)
    for _ in range(50):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(batch())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def healthy_scaling_by_hand():
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0)
    for step in range(20):
        with torch.autocast("cpu", torch.float16):
            loss = model(batch())
        (loss * (2.0**30 if step == 12 else 1)).backward()
        if all(each.grad.isfinite().all() for each in model.parameters()):
            optimizer.step()
        optimizer.zero_grad()


def healthy_shared_layer_and_validation():
    model = Model()
    model.layers = nn.ModuleList([model.layers[0]] * 3)

    def validate(_):
        model(batch())
        with torch.no_grad():
            model(batch())

    train(model, validate)


def healthy_without_an_optimizer():
    model = Model()
    for _ in range(20):
        model(batch()).backward()
