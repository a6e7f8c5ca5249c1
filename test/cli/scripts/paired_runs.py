"""Runs to compare with one another. Most differ from `healthy_base` in one thing."""

import os

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

attend = nn.functional.scaled_dot_product_attention


def causal(q, k, v):
    return attend(q, k, v, is_causal=True)


def by_hand(q, k, v):
    """With samples and heads on one axis, the scale on q, and a mask in place of the flag."""
    shape = q.shape
    q, k, v = (each.reshape(-1, *shape[2:]) for each in (q, k, v))
    future = torch.ones(12, 12, dtype=torch.bool).triu(1)
    return (((q / 8**0.5) @ k.mT).masked_fill(future, -1e9).softmax(-1) @ v).view(shape)


class Layer(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.project, self.attention = nn.Linear(16, 48), attention

    def forward(self, x):
        q, k, v = self.project(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return x + self.attention(q, k, v).transpose(1, 2).flatten(2)


def train(first=causal, second=causal, *, steps=3, name="layers", on_step=None, loss_of=None):
    layers = nn.Sequential(Layer(first), Layer(second))
    model = nn.Sequential()
    model.add_module(name, layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for step, x in enumerate(torch.randn(5, 3, 12, 16)[:steps]):
        if on_step:
            on_step(step, model, x)
        optimizer.zero_grad()
        out = model(x)
        (loss_of(out) if loss_of else out.float().square().mean()).backward()
        optimizer.step()


def healthy_base():
    train()


def healthy_again():
    train()


def healthy_on_math():
    with sdpa_kernel(SDPBackend.MATH):
        train()


def healthy_in_bfloat16():
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        train()


def healthy_by_hand_and_renamed():
    train(by_hand, by_hand, name="blocks")


def healthy_longer_and_evaluated():
    def evaluate(step, model, x):
        with torch.no_grad():
            model(2 * x)

    train(steps=5, on_step=evaluate)


def healthy_under_a_loss_scale():
    model = nn.Sequential()
    model.add_module("layers", nn.Sequential(Layer(causal), Layer(causal)))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.05), torch.amp.GradScaler("cpu")
    for x in torch.randn(5, 3, 12, 16)[:3]:
        optimizer.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()


def faulty_second_layer_sees_the_future():
    train(second=lambda q, k, v: attend(q, k, v))


def faulty_one_row_of_k():
    gain = torch.ones(3, 2, 12, 1)
    gain[2, 1, 7] = 1.5
    train(second=lambda q, k, v: attend(q, k * gain, v, is_causal=True))


def faulty_data_in_the_last_step():
    train(on_step=lambda step, model, x: step == 2 and x.mul_(3))


def faulty_other_loss():
    train(loss_of=lambda out: out.abs().mean())


def faulty_detached_k():
    train(second=lambda q, k, v: causal(q, k.detach(), v))


def faulty_detached_first_layer():
    train(first=lambda q, k, v: causal(q, k, v).detach())


def faulty_frozen_first_layer():
    train(on_step=lambda step, model, x: model.layers[0].requires_grad_(False))


def faulty_more_batches_after_the_first_step():
    train(on_step=lambda step, model, x: step and model(x).sum())


class HalvesDk(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return causal(q, k, v)

    @staticmethod
    def backward(ctx, grad):
        dq, dk, dv = torch.func.vjp(causal, *ctx.saved_tensors)[1](grad)
        dk[1, 0] /= 2
        return dq, dk, dv


def faulty_backward_of_the_first_layer():
    train(first=HalvesDk.apply)


def faulty_raises():
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        train()


def faulty_raises_between_calls():
    train(steps=2)
    raise ValueError("no more data")


def faulty_killed_between_calls():
    train(steps=2)
    os.kill(os.getpid(), 9)


def healthy_no_attention():
    nn.Linear(2, 2)(torch.ones(2)).sum().backward()


def one_hot():
    """The true dQ and dK are zero, so each backend has only its own noise there."""
    for _ in range(3):
        k = torch.eye(8).expand(2, 2, 8, 8) * 12 + torch.randn(2, 2, 8, 8) / 100
        q, k, v = (each.clone().requires_grad_() for each in (k, k, torch.randn(2, 2, 8, 8)))
        attend(q, k, v).backward(torch.randn(2, 2, 8, 8))


def healthy_one_hot():
    one_hot()


def healthy_one_hot_on_math():
    with sdpa_kernel(SDPBackend.MATH):
        one_hot()


def too_large_to_keep(gain):
    q, k, v = (torch.randn(16, 4, 40, 32) for _ in "qkv")
    q[5, 3] *= 3
    v[5, 3, 9] *= gain
    attend(*(each.requires_grad_() for each in (q, k, v))).sum().backward()


def healthy_cut():
    too_large_to_keep(1)


def faulty_cut():
    too_large_to_keep(2)
