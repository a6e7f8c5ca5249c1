"""Training loops that the probe must leave as they are, under `check` and under `watch`."""

import itertools
import math
import os
import sys
import tempfile
import threading
import weakref
from collections import Counter, UserDict
from contextvars import ContextVar
from functools import lru_cache, partial
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

from model import Model, at, attend, batch, spoiled_batch, train

STEPS = 12


def join_a_group_of_one():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def shard(model):
    join_a_group_of_one()
    mesh = torch.distributed.init_device_mesh("cpu", (1,))
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh, reshard_after_forward=True)
    return model


def faulty_under_fsdp(step=1):
    model = shard(Model())

    def plant(x):
        return x.log()  # logs

    train(model, at(step, lambda: setattr(model.layers[1], "plant", plant)), steps=STEPS)


def faulty_under_fsdp_later():
    faulty_under_fsdp(6)


class WithLearnedQuery(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Parameter(torch.randn(1, 2, 12, 32)), nn.Linear(64, 64)
        self.bias = nn.Parameter(torch.randn(12, 12))

    def forward(self, x):
        k = self.key(x).view(4, 12, 2, 32).transpose(1, 2)
        out = attend(self.query.expand(4, -1, -1, -1), k, k, self.bias)
        return x + out.transpose(1, 2).flatten(2)


def healthy_weights_as_inputs_under_fsdp():
    model = Model()
    model.layers[1] = WithLearnedQuery()
    shard(model)

    def validate(_):
        model(batch())
        with torch.no_grad():
            model(batch())

    train(model, validate, steps=STEPS)


def half_loss(model):
    with torch.autocast("cpu", torch.float16):
        return model(batch())


def expect_skipped(skipped):
    """The report must count as many."""
    assert 0 < skipped < STEPS, skipped
    with open(os.path.join(os.environ["ATTNSCOPE_CAPTURE"], f"skipped-{os.getpid()}"), "w") as file:
        file.write(str(skipped))


def healthy_sharded_scaler_and_a_fused_optimizer():
    join_a_group_of_one()
    model, scaler = Model(), ShardedGradScaler("cpu", init_scale=2.0**23)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for _ in range(STEPS):
        optimizer.zero_grad()
        scaler.scale(half_loss(model)).backward()
        scaler.step(optimizer)
        scaler.update()
    expect_skipped(23 - int(numpy.log2(scaler.get_scale())))


def scale_by_hand(model, micro_batches, *, moves_gradients=False):
    """As DeepSpeed does: master weights, and no call of `zero_grad`. ZeRO-2 moves the gradients."""
    weights = list(model.parameters())
    masters = [each.detach().clone().requires_grad_() for each in weights]
    optimizer, exponent = torch.optim.SGD(masters, 1e-3), 23
    for _ in range(STEPS):
        sums = [torch.zeros_like(each) for each in weights]
        for micro in range(micro_batches):
            (half_loss(model) * 2.0**exponent).backward()
            if moves_gradients or micro == micro_batches - 1:
                for total, weight in zip(sums, weights):
                    total += weight.grad
                    weight.grad = None
        if not all(each.isfinite().all() for each in sums):
            exponent -= 1
            continue
        for master, total in zip(masters, sums):
            master.grad = total / 2.0**exponent / micro_batches
        optimizer.step()
        for master, weight in zip(masters, weights):
            master.grad = None
            weight.data.copy_(master)
    expect_skipped(23 - exponent)


def one_layer(attention=attend):
    model = Model(attention)
    del model.layers[1:]
    return model


def healthy_own_scaler_and_many_micro_batches():
    scale_by_hand(one_layer(), 8)


def healthy_own_scaler_that_moves_the_gradients():
    scale_by_hand(one_layer(), 3, moves_gradients=True)


def healthy_own_scaler_around_attention_in_float32():
    def in_float32(*inputs):
        with torch.autocast("cpu", enabled=False):
            return attend(*(each.float() for each in inputs))

    scale_by_hand(Model(in_float32), 1)


def healthy_optimizer_that_skips_by_itself():
    class Skipping(torch.optim.Optimizer):
        exponent = 23

        def step(self):
            weights = self.param_groups[0]["params"]
            if not all(each.grad.isfinite().all() for each in weights):
                self.exponent -= 1
                return
            for each in weights:
                each.data -= 1e-3 * each.grad / 2.0**self.exponent

    model = Model()
    optimizer = Skipping(model.parameters(), {})
    for _ in range(STEPS):
        optimizer.zero_grad()
        half_loss(model).backward(torch.tensor(2.0**optimizer.exponent))
        optimizer.step()
    expect_skipped(23 - optimizer.exponent)


def faulty_scaled_and_applied():
    model = Model()
    train(model, run=lambda _: half_loss(model) * 2.0**30)


def healthy_weights_that_start_as_nan_or_inf():
    model = Model()
    model.unused = nn.Parameter(torch.tensor([torch.nan, -torch.inf]))
    train(model, steps=STEPS)


def faulty_with_another_code_ignored():
    def attention(q, k, v):
        return attend(q, k, v)  # attnscope: ignore[dropout-in-eval]

    train(Model(attention), at(5, spoiled_batch), steps=30)


def with_an_empty_row(steps):
    """Only the first layer's mask has one, and every layer after it gets its NaN."""
    model = Model()

    def first(q, k, v):
        hidden = torch.zeros(12, 12, dtype=torch.bool)
        hidden[3] = model.step in steps
        scores = (q @ k.mT / 32**0.5).masked_fill(hidden, -torch.inf)
        return scores.softmax(-1) @ v  # attnscope: ignore[masked-row]

    model.layers[0].attention = first
    return model


def unexplained_silenced_and_applied():
    model = with_an_empty_row([5])
    train(model, partial(setattr, model, "step"), steps=30)


def unexplained_silenced_and_applied_by_hand():
    model = with_an_empty_row([5])
    for step in range(30):
        model.step = step
        model.zero_grad()
        model(batch()).backward()
        for weight in model.parameters():
            weight.data -= 1e-3 * weight.grad


def skipping_bad_steps(model, spoiled_step=None):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(STEPS):
        model.step = step
        optimizer.zero_grad()
        loss = model(spoiled_batch() if step == spoiled_step else batch())
        loss.backward()
        if loss.isfinite():
            optimizer.step()


def healthy_silenced_and_skipped():
    skipping_bad_steps(with_an_empty_row([1, 2]))


def faulty_after_a_silenced_step():
    skipping_bad_steps(with_an_empty_row([5]), spoiled_step=6)


def healthy_silenced_and_skipped_many_times():
    skipping_bad_steps(with_an_empty_row(range(3, 9)))


def with_penalties(penalty):
    model, gate = Model(), nn.Parameter(torch.zeros(3))
    weights = [*model.parameters(), gate]
    optimizer = torch.optim.SGD(weights, 1e-3)
    for step in range(20):
        loss = model(batch()) + penalty(gate, step)
        optimizer.zero_grad()
        loss.backward()
        if nn.utils.clip_grad_norm_(weights, 1).isfinite():
            optimizer.step()
    optimizer.zero_grad()


def faulty_skipping_for_gradients_outside_attention():
    def penalty(gate, step):
        if step == 1:
            return gate.rsqrt().sum()  # attnscope: ignore[nonfinite-grad]
        return gate.sqrt().sum() if step >= 5 else 0  # roots

    with_penalties(penalty)


calls, seen = 0, Counter()


def count():
    global calls
    calls += 1


class Slotted:
    __slots__ = ("calls",)


def kernel_with(touch):
    class CountingAttention(torch.autograd.Function):
        forwards = 0

        @staticmethod
        def forward(ctx, q, k, v, state, earlier=[]):  # noqa: B006
            CountingAttention.forwards += 1
            earlier.append(len(earlier))
            touch(state)
            weights = (q @ k.mT / 32**0.5).softmax(-1)
            ctx.save_for_backward(q, k, v, weights)
            return weights @ v

        @staticmethod
        def backward(ctx, incoming):
            q, k, v, weights = ctx.saved_tensors
            slopes = incoming @ v.mT
            scores = weights * (slopes - (slopes * weights).sum(-1, keepdim=True)) / 32**0.5
            return scores @ k, scores.mT @ q, weights.mT @ incoming, None

    return CountingAttention


def healthy_kernel_with_caches_and_counters():
    module, slotted, array, nested = nn.Module(), Slotted(), numpy.zeros(1), 0
    module.register_buffer("amax", torch.zeros(()))
    slotted.calls = 0
    generator, unseen = torch.Generator().manual_seed(1), torch.zeros(1)
    state = {"cache": [], "object": SimpleNamespace(calls=0), "module": module}

    def touch(state):
        nonlocal nested
        count()
        nested += 1
        seen["forward"] += 1
        slotted.calls += 1
        array[0] += 1
        unseen.numpy()[0] += 1  # as a Triton kernel writes, with no new version
        torch.rand(1, generator=generator)
        state["cache"].append(None)
        state["object"].calls += 1
        state["module"].amax += 1

    kernel = kernel_with(touch)
    train(one_layer(lambda *inputs: kernel.apply(*inputs, state)), steps=STEPS)
    counts = [calls, nested, seen["forward"], slotted.calls, array[0], unseen[0], module.amax]
    counts += [len(state["cache"]), state["object"].calls, kernel.forwards]
    counts.append(len(kernel.forward.__defaults__[0]))
    assert counts == [STEPS] * len(counts), counts
    alone = torch.Generator().manual_seed(1)
    torch.rand(STEPS, generator=alone)
    assert torch.equal(generator.get_state(), alone.get_state())


def healthy_kernel_with_state_in_the_standard_library():
    workspace = lru_cache(4)(lambda name: torch.zeros(1))
    local, table, variable = threading.local(), UserDict(calls=0), ContextVar("calls", default=0)
    target = sys.modules["counted"] = ModuleType("counted")
    local.calls = target.calls = target.by_reference = 0
    reference = weakref.ref(target)

    def touch(_):
        import counted

        counted.calls += 1
        reference().by_reference += 1
        workspace("amax").add_(1)
        local.calls += 1
        table["calls"] += 1
        variable.set(variable.get() + 1)
        math.cbrt(8)

    kernel = kernel_with(touch)
    with mock.patch("math.cbrt", mock.Mock()) as spy:
        train(one_layer(lambda *inputs: kernel.apply(*inputs, None)), steps=STEPS)
    counts = [target.calls, target.by_reference, workspace("amax"), local.calls, table["calls"]]
    counts += [variable.get(), spy.call_count]
    assert counts == [STEPS] * len(counts), counts


def healthy_kernel_that_calls_a_method_named_like_an_open_file():
    kernel = kernel_with(lambda _: torch.ones(1).log())
    with tempfile.TemporaryFile() as globals()["log"]:
        train(one_layer(lambda *inputs: kernel.apply(*inputs, None)), steps=STEPS)


def unexplained_kernel_with_an_iterator():
    numbers = itertools.count()
    kernel = kernel_with(lambda _: next(numbers))
    train(one_layer(lambda *inputs: kernel.apply(*inputs, None)), steps=STEPS)
    assert next(numbers) == STEPS


def unexplained_kernel_with_a_log_file():
    with tempfile.TemporaryFile("w+") as log:
        kernel = kernel_with(lambda _: log.write("x"))
        train(one_layer(lambda *inputs: kernel.apply(*inputs, None)), steps=STEPS)
        assert log.tell() == STEPS
