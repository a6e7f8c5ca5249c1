"""Ways of using attention. Prints a digest of each one's results and of the random state."""

import copy
import hashlib
import io
import json
import pickle
import random
from contextlib import suppress
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention as imported_early
from torch.utils import checkpoint as checkpointing


def encoder(dropout=0.0):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


def train(model, forward=None, scaler=None):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    forward = model if forward is None else forward
    for _ in range(3):
        loss = forward(torch.randn(3, 7, 16, requires_grad=True)).float().cos().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return list(model.parameters())


def gradients(attend, shapes=((2, 2, 6, 8),) * 3):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    out = attend(*inputs)
    out.cos().sum().backward()
    return [out, *(tensor.grad for tensor in inputs)]


def under(context, function):
    def wrapped(*args):
        with context():
            return function(*args)

    return wrapped


def checkpointed(**options):
    model = encoder(0.1)
    return train(model, lambda x: checkpointing.checkpoint(model, x, **options))


def selective_checkpoint():
    products = [torch.ops.aten.mm.default, torch.ops.aten.bmm.default]
    contexts = partial(checkpointing.create_selective_checkpoint_contexts, products)
    return checkpointed(use_reentrant=False, context_fn=contexts)


def autocast(dtype, scaler=None):
    model = encoder()
    return train(model, under(partial(torch.autocast, "cpu", dtype), model), scaler)


def jagged():
    values = torch.randn(9, 2, 8, requires_grad=True)
    x = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 4, 9])).transpose(1, 2)
    F.scaled_dot_product_attention(x, x, x).values().sum().backward()
    return [values.grad]


def nested():
    dense = torch.randn(3, 2, 5, 8, requires_grad=True)
    x = torch.nested.as_nested_tensor(dense)
    torch.stack(attend(x, x, x, dropout_p=0.1).unbind()).sin().sum().backward()
    with suppress(RuntimeError):
        attend(*[x.narrow(0, 0, 2)] * 3)
    return [dense.grad]


class MisreadingKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    @staticmethod
    def backward(ctx, incoming):
        read = incoming.as_strided(incoming.shape, torch.empty(incoming.shape).stride())
        return read + torch.rand(()), read * 3, read * 4


def second_order():
    x = torch.randn(1, 2, 5, 4, requires_grad=True)
    with sdpa_kernel(SDPBackend.MATH):
        out = F.scaled_dot_product_attention(x, x, x)
    (slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    slope.square().sum().backward()
    return [slope, x.grad]


def evaluation(mode):
    with mode():
        x = torch.randn(3, 7, 16)
        return [encoder().eval()(x), F.scaled_dot_product_attention(x, x, x)]


def scripted():
    module = torch.jit.script(nn.MultiheadAttention(16, 2))
    x = torch.randn(5, 2, 16)
    return [module(x, x, x, need_weights=False)[0]]


def pickled():
    buffer = io.BytesIO()
    torch.save(F.scaled_dot_product_attention, buffer)
    return gradients(torch.load(io.BytesIO(buffer.getvalue()), weights_only=False))


def compiled(backend):
    model = encoder()
    return train(model, torch.compile(model, backend=backend, fullgraph=True))


def compiled_step():
    def attend_and_backward(q, k, v):
        out = F.scaled_dot_product_attention(q, k, v)
        out.sum().backward(retain_graph=True)
        return out

    return gradients(torch.compile(attend_and_backward, backend="eager"))


def per_sample_gradients():
    slope = torch.func.grad(lambda x: F.scaled_dot_product_attention(x, x, x).sum())
    return [torch.vmap(slope)(torch.randn(3, 2, 5, 4))]


def anomaly_mode():
    with torch.autograd.detect_anomaly():
        return train(encoder())


def by_hand(q, k, v):
    scores = q @ k.mT
    scores /= 3
    scores.masked_fill_(torch.ones(6, 6, dtype=torch.bool).triu(1), -torch.inf)
    return F.dropout(scores.softmax(-1), 0.2) @ v


class NoisyKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        weights = F.dropout((q @ k.mT).softmax(-1), 0.2) * (1 + random.random())
        ctx.save_for_backward(weights)
        return weights @ v

    @staticmethod
    def backward(ctx, incoming):
        return incoming, incoming, ctx.saved_tensors[0].mT @ incoming


class PlainKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    @staticmethod
    def backward(ctx, incoming):
        return incoming * 2, incoming * 3, incoming * 4


def kernel():
    random.seed(0)
    return [*gradients(NoisyKernel.apply), torch.tensor(random.random())]


def default_multihead():
    layer = nn.MultiheadAttention(16, 2, dropout=0.1)
    return train(layer, lambda x: layer(x, x, x)[0])


def flex(compiles):
    function = torch.compile(flex_attention, backend="eager") if compiles else flex_attention
    q = torch.randn(1, 2, 16, 16)
    return [function(q, q, q, lambda score, b, h, i, j: score - (i - j).abs() / 4)]


def copied():
    model = copy.deepcopy(encoder())
    x = pickle.loads(pickle.dumps(model(torch.randn(2, 3, 16)).detach()))
    return [x, torch.tensor(len(x.__dict__))]


def swapped():
    model = encoder()
    train(model)
    for parameter in model.parameters():
        parameter.grad.mul_(2)
    torch.__future__.set_swap_module_params_on_conversion(True)
    model.double()
    torch.__future__.set_swap_module_params_on_conversion(False)
    return list(model.parameters())


attend = F.scaled_dot_product_attention
ON_MATH = partial(sdpa_kernel, SDPBackend.MATH)
SCENARIOS = {
    "encoder": lambda: train(encoder()),
    "dropout": lambda: train(encoder(0.1)),
    "imported early": lambda: gradients(imported_early),
    "one tensor as q, k and v": lambda: gradients(lambda x: attend(x, x, x), [(2, 2, 6, 8)]),
    "learnable mask": lambda: gradients(attend, [(2, 2, 6, 8)] * 3 + [(6, 6)]),
    "grouped heads": lambda: gradients(
        partial(attend, enable_gqa=True), [(1, 4, 6, 8), (1, 2, 6, 8), (1, 2, 6, 8)]
    ),
    "output edited in place": lambda: gradients(under(ON_MATH, lambda *x: attend(*x).mul_(2))),
    "causal bias": lambda: gradients(
        partial(attend, attn_mask=causal_lower_right(4, 6)),
        [(1, 2, 4, 8), (1, 2, 6, 8), (1, 2, 6, 8)],
    ),
    "default device": lambda: gradients(under(partial(torch.device, "cpu"), attend)),
    "bfloat16": lambda: autocast(torch.bfloat16),
    "loss scaling": lambda: autocast(torch.float16, torch.amp.GradScaler("cpu", 2.0**25)),
    "checkpoint": lambda: checkpointed(use_reentrant=False),
    "reentrant checkpoint": lambda: checkpointed(use_reentrant=True),
    "selective checkpoint": selective_checkpoint,
    "jagged": jagged,
    "nested": nested,
    "kernel whose backward is tried again": lambda: gradients(
        lambda *x: MisreadingKernel.apply(*x).transpose(1, 2).flatten(2)
    ),
    "second order": second_order,
    "no grad": lambda: evaluation(torch.no_grad),
    "inference mode": lambda: evaluation(torch.inference_mode),
    "TorchScript": scripted,
    "traced": lambda: gradients(
        torch.jit.trace(lambda *x: attend(*x), [torch.ones(2, 2, 6, 8)] * 3)
    ),
    "pickled": pickled,
    "compiled": lambda: compiled("aot_eager"),
    "compiled unflatten": lambda: gradients(
        torch.compile(lambda *x: attend(*x).unflatten(-1, (2, -1)), backend="eager", fullgraph=True)
    ),
    "compiled step": compiled_step,
    "vmap of grad": per_sample_gradients,
    "vectorised Jacobian": lambda: [
        torch.autograd.functional.jacobian(
            lambda x: attend(x, x, x), torch.randn(1, 1, 3, 4), vectorize=True
        )
    ],
    "anomaly mode": anomaly_mode,
    "by hand": lambda: gradients(by_hand),
    "by hand, checkpointed": lambda: gradients(
        partial(checkpointing.checkpoint, by_hand, use_reentrant=False)
    ),
    "by hand, compiled": lambda: gradients(
        torch.compile(by_hand, backend="aot_eager", fullgraph=True)
    ),
    "kernel that draws random numbers": kernel,
    "compiled kernel": lambda: gradients(
        torch.compile(lambda *x: PlainKernel.apply(*x), backend="aot_eager", fullgraph=True)
    ),
    "MultiheadAttention": default_multihead,
    "MultiheadAttention on a default device": under(
        partial(torch.device, "cpu"), default_multihead
    ),
    "flex": lambda: flex(False),
    "compiled flex": lambda: flex(True),
    "swapped": swapped,
    "copied and pickled": copied,
}
if not hasattr(torch.jit, "script"):  # gone in 2.16
    del SCENARIOS["TorchScript"], SCENARIOS["traced"]

if __name__ == "__main__":
    digests = {}
    for name, scenario in SCENARIOS.items():
        torch.manual_seed(1)
        tensors = [*scenario(), torch.get_rng_state()]
        digests[name] = hashlib.sha256(repr([t.tolist() for t in tensors]).encode()).hexdigest()
    print(json.dumps(digests))
