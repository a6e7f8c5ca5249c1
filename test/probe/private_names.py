"""Trains once for each private name, in a fork whose probe cannot find that name.

Usage: private_names.py FOLDER. Prints, by name, the script's result and the probe's events.
"""

import atexit
import gc
import importlib.util
import json
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import torch
import torch._dynamo
import torch._functorch.config
import torch._inductor.config
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from attnscope.base.settings import Settings
from attnscope.start import launch


class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        ctx.save_for_backward(q, k, v)
        return by_hand(q, k, v)

    @staticmethod
    def backward(ctx, incoming):
        return torch.func.vjp(by_hand, *ctx.saved_tensors)[1](incoming)


def by_hand(q, k, v):
    return (q @ k.mT).softmax(-1) @ v


@torch.library.custom_op("names::attend", mutates_args=())
def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return by_hand(q, k, v)


attend.register_autograd(lambda _, incoming: (incoming,) * 3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

    def forward(self, x):
        x = self.layer(x)[:, None]
        x = attend(x, x, x)
        return checkpoint(by_hand, x, x, x, use_reentrant=False) + Kernel.apply(x, x, x)


def train():
    torch.manual_seed(0)
    model, scaler = Model(), torch.amp.GradScaler("cpu", 4.0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    compiled = torch.compile(lambda x: x.sin().mean(), backend="eager")
    for _ in range(5):
        optimizer.zero_grad()
        scaler.scale(compiled(model(torch.randn(2, 4, 8)))).backward()
        scaler.step(optimizer)
        scaler.update()
    items = [torch.randn(length, 2, 8) for length in (3, 2)]
    strided = torch.nested.nested_tensor([each.transpose(0, 1) for each in items])
    jagged = torch.nested.nested_tensor(items, layout=torch.jagged).transpose(1, 2)
    outputs = [F.scaled_dot_product_attention(x, x, x).unbind()[0] for x in (strided, jagged)]
    return [each.sum().item() for each in (*outputs, *model.parameters())]


def features_module():
    """Loaded before its package, which looks up every name as it is imported."""
    name = "attnscope.torch_api.features"
    file = Path(launch.__file__).parents[1] / "torch_api" / "features.py"
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def run_without(path, settings):
    features = features_module()
    find = features.find
    features.find = lambda own, *rest: features.MISSING if own == path else find(own, *rest)
    launch._start(settings)
    result = train()
    if path and path.endswith("CachingAutotuner"):
        importlib.import_module("torch._inductor.runtime.triton_heuristics")
    atexit._run_exitfuncs()
    lines = next(settings.capture.glob("processes/*/events.jsonl")).read_text().splitlines()
    events = [json.loads(line) for line in lines]
    return {
        "result": result,
        "missing": [[e["path"], e["feature"]] for e in events if e["event"] == "missing"],
        "errors": [e["message"] for e in events if e["event"] == "probe-error"],
        "calls": sum(e["event"] == "call" for e in events),
        "names": {own: [each.name for each in needs] for own, needs in features.NEEDED_BY.items()},
    }


def in_fork(work, *args):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            answer = work(*args)
        except BaseException:
            answer = {"result": traceback.format_exc()}
        os.write(writer, json.dumps(answer).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as file:
        answer = json.loads(file.read() or '{"result": "crashed"}')
    os.wait()
    return answer


def main(folder):
    def without(path, number, needs=()):
        # Each name is tried under watch, whose first steps are a check's.
        compiled = "compare" if path and "config" in path else "keep"
        settings = Settings(folder / str(number), is_watch=True, compile=compiled)
        settings = settings._replace(on_cpu="on-cpu" in needs or "Tracer" in (path or ""))
        return in_fork(run_without, path, settings)

    torch.set_num_threads(1)
    # Some builds cannot fork after a backward pass, so a fork finds what is to be imported once.
    for name in in_fork(lambda: train() and list(sys.modules)):
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()
    # A fork's last bits are not its parent's, even with no probe.
    alone = in_fork(train)
    whole = without(None, "whole")
    runs = {
        path: without(path, at, needs) for at, (path, needs) in enumerate(whole["names"].items())
    }
    print(json.dumps({"alone": alone, "whole": whole, "without": runs}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
