import json
import random
import subprocess
import sys

import pytest

import scenarios
from attnscope.recording.light.history import MAX_POINTS, RECENT_POINTS, Series
from probing import run_source

# Enough steps that every scenario runs in light ones.
WARM_UP = f"""
import runpy
warm = nn.Linear(4, 4)
optimizer = torch.optim.SGD(warm.parameters(), 0.1)
for _ in range(4):
    x = warm(torch.ones(1, 1, 3, 4))
    F.scaled_dot_product_attention(x, x, x).sum().backward()
    optimizer.step()
runpy.run_path({scenarios.__file__!r}, run_name="__main__")
"""


def test_results_are_bit_identical_in_light_steps(tmp_path):
    plain = subprocess.Popen([sys.executable, scenarios.__file__], stdout=subprocess.PIPE)
    run = run_source(WARM_UP, tmp_path, ATTNSCOPE_WATCH="1")
    assert (run.status, run.of("probe-error")) == (0, []), run.stderr
    assert json.loads(run.stdout) == json.loads(plain.communicate()[0])
    history = json.loads((run.folder / "history.json").read_text())
    assert sum(bool(site["gradients"]) for site in history["sites"]) > 15


@pytest.mark.parametrize("seed", range(3))
def test_a_long_history_stays_short_and_keeps_its_peaks(seed):
    draw, series, steps = random.Random(seed), Series(), 100_000
    peaks = {step + draw.randrange(1000): 10 + draw.random() for step in range(0, steps, 5000)}
    values = [peaks.get(step, draw.random()) for step in range(steps)]
    values[777] = None
    for step, value in enumerate(values):
        series.note(step, value)
        assert len(series.points) <= MAX_POINTS
    assert {*peaks.items(), (777, None)} <= set(series.points)
    assert series.points[-RECENT_POINTS:] == list(enumerate(values))[-RECENT_POINTS:]
    assert all(values[step] == value for step, value in series.points)


LONG = """
import gc, os, pathlib
gc.disable()
layer = nn.MultiheadAttention(4, 2, 0.1)
optimizer = torch.optim.SGD(layer.parameters(), 1e-3)
for step in range(1500):
    x = torch.randn(2 + step % 7, 1, 4)
    layer(x, x, x, need_weights=False)
    optimizer.zero_grad()
    layer(x, x, x, need_weights=False)[0].sin().mean().backward()
    optimizer.step()
    if step in (100, 1499):
        files = pathlib.Path(os.environ["ATTNSCOPE_CAPTURE"]).rglob("*")
        bounded = ("history", "counts", "heads")
        kept = sum(f.stat().st_size for f in files if not f.name.startswith(bounded))
        print(sum(type(each) is torch.Tensor for each in gc.get_objects()), kept)
"""


def test_neither_tensors_nor_the_log_grow_with_the_steps(tmp_path):
    run = run_source(LONG, tmp_path, ATTNSCOPE_WATCH="1")
    early, late = run.stdout.splitlines()
    assert (run.of("probe-error"), late) == ([], early)
    assert json.loads((run.folder / "history.json").read_text())["steps"] == 1500


BROKEN = """
from attnscope.recording.light.measurements import Measurements
from attnscope.recording.light.policy import LightRecording
def broken(*_, **__): raise ValueError("broken on purpose")
layer = nn.Linear(4, 4)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
parts = [(Measurements, name) for name in ("_read", "send", "add")]
parts += [(LightRecording, name) for name in ("_finish", "site_of")]
for step in range(60):
    if step >= 5 and parts:
        setattr(*parts.pop(0), broken)
    x = layer(torch.ones(1, 1, 3, 4))
    F.scaled_dot_product_attention(x, x, x).sin().sum().backward()
    optimizer.step()
print("finished")
"""


def test_a_failure_in_any_part_is_said_once_and_training_goes_on(tmp_path):
    run = run_source(BROKEN, tmp_path, ATTNSCOPE_WATCH="1")
    assert (run.status, run.stdout, run.stderr.count("the probe failed")) == (0, "finished\n", 1)
    assert len(run.of("probe-error")) == 5


REPEATED = """
import attnscope.recording.light.repeated as repeated, os
shortened, on_exit = [], repeated.RepeatedCall.on_exit
repeated.RepeatedCall.on_exit = lambda *args: (shortened.append(1), on_exit(*args))[1]
torch.manual_seed(0)
layer = nn.Linear(8, 24)
optimizer = torch.optim.SGD(layer.parameters(), 0.01)
try:
    for step in range(12):
        x = torch.randn(2, 2, 5 + step % 3, 8) * (1e20 if step == 10 else 1)
        q, k, v = layer(x).chunk(3, -1)
        with torch.autocast("cpu", torch.bfloat16):
            try:
                mask = torch.ones(1 if step != 7 else 3, x.size(2)).bool()
                out = F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)
            except RuntimeError:
                continue
        optimizer.zero_grad()
        out.sin().sum().backward()
        optimizer.step()
finally:
    print(len(shortened), layer.weight.sum().item())
"""


def test_the_shorter_way_records_what_the_usual_way_does(tmp_path):
    def record(every):
        (tmp_path / every).mkdir()
        settings = {"ATTNSCOPE_WATCH": "1", "ATTNSCOPE_HEALTH_EVERY": every}
        run = run_source(REPEATED, tmp_path / every, **settings)
        (site,) = json.loads((run.folder / "history.json").read_text())["sites"]
        calls = [(each["step"], each["scale"], each["tensors"]) for each in run.of("call")]
        ends = [run.of(event) for event in ("return", "backward", "stored", "stop", "probe-error")]
        noted = [site[name] for name in ("calls", "gradients", "shapes")]
        return run.stdout.split(), (run.status, len(run.of("raise")), calls, ends, noted)

    (usual_count, usual_sum), usual = record("1")
    (count, weights_sum), shorter = record("1000")
    assert (usual_count, count, weights_sum) == ("0", "6", usual_sum)
    assert shorter == usual and usual[:2] == (1, 1)


# No fused kernel on a CPU takes dropout, so this makes the math backend one node, as on a GPU.
WITH_DROPOUT = """
import attnscope.recording.light.repeated as repeated, os
shortened, on_exit = [], repeated.RepeatedCall.on_exit
repeated.RepeatedCall.on_exit = lambda *args: (shortened.append(1), on_exit(*args))[1]
class ScaledDotProductInOneNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, dropout_p):
        attend = lambda *qkv: torch.ops.aten.scaled_dot_product_attention(*qkv, None, dropout_p)
        out, ctx.pull_back = torch.func.vjp(attend, q, k, v)
        return out.clone()
    @staticmethod
    def backward(ctx, grad):
        return *ctx.pull_back(grad), None
class Fusing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == "scaled_dot_product_attention" and step < int(os.environ["FUSED"]):
            return ScaledDotProductInOneNode.apply(*args, kwargs["dropout_p"])
        return function(*args, **kwargs or {})
layer = nn.Linear(8, 24)
optimizer = torch.optim.SGD(layer.parameters(), 0.01)
try:
    for step in range(12):
        q, k, v = layer(torch.randn(2, 2, 9, 8)).chunk(3, -1)
        gain, state = 1e30 if step == 10 else 1, torch.get_rng_state()
        with Fusing():
            out = F.scaled_dot_product_attention(q * gain, k * gain, v, dropout_p=0.5)
        optimizer.zero_grad()
        out.sin().sum().backward()
        optimizer.step()
finally:
    torch.set_rng_state(state)
    print(len(shortened))
    print(torch.dropout(torch.ones(2, 2, 9, 9), 0.5, True).bool().tolist())
"""


@pytest.mark.parametrize("fused_steps", [12, 10])
def test_the_shorter_way_keeps_the_mask_that_dropout_drew(tmp_path, fused_steps):
    settings = {"ATTNSCOPE_WATCH": "1", "ATTNSCOPE_HEALTH_EVERY": "1000"}
    run = run_source(WITH_DROPOUT, tmp_path, FUSED=str(fused_steps), **settings)
    shortened, drawn = run.stdout.splitlines()
    (failed,) = [at for at, each in enumerate(run.of("call")) if each["step"] == 10]
    assert int(shortened) >= 6 and run.of("probe-error") == []
    assert str(run.stored(failed)["keep"].tolist()) == drawn


UNREADABLE_LATER = """
class Layer(nn.Module):
    def forward(self, x): return F.scaled_dot_product_attention(x, x, x).sum()
layer, x = Layer(), torch.randn(2, 2, 5, 8, requires_grad=True)
for step in range(9):
    layer(x).backward()
    if step == 6:
        torch.func.grad(layer)(x.detach()), torch.vmap(layer)(x[None])
        layer(x.to("meta")), layer(x[:0])
"""


def test_the_shorter_way_notes_a_call_that_cannot_be_read(tmp_path):
    run = run_source(UNREADABLE_LATER, tmp_path, ATTNSCOPE_WATCH="1", ATTNSCOPE_HEALTH_EVERY="99")
    assert run.of("probe-error") == []
    assert [each["reason"] for each in run.of("unreadable")] == ["tensor-type", "empty"]
