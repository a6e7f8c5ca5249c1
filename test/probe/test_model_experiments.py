import subprocess
import sys

import pytest

from probing import PRELUDE, run_source

MODEL = """
class Net(nn.Module):
    def __init__(self, is_causal=True):
        super().__init__()
        self.embed, self.head = nn.Embedding(30, 16), nn.Linear(16, 30)
        self.qkv, self.is_causal = nn.Linear(16, 48), is_causal
    def before(self, x):
        return x
    def forward(self, ids):
        x = self.before(self.embed(ids))
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        return self.head(x + y.transpose(1, 2).flatten(2))
def train(model, steps=3, shift=1):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(steps):
        ids = torch.randint(1, 30, (3, 13))
        ids[1, 8:] = 0
        targets = ids[:, 1:] if shift else torch.randint(1, 30, (3, 12))
        F.cross_entropy(model(ids[:, :-1]).mT, targets, ignore_index=0).backward()
        optimizer.step()
        optimizer.zero_grad()
"""

STATEFUL = """
import random, numpy
calls, seen, noise = 0, [], torch.Generator().manual_seed(1)
class Stateful(Net):
    made = 0
    def __init__(self, is_causal):
        super().__init__(is_causal)
        self.embed.max_norm, self.norm = 1.0, nn.BatchNorm1d(16)
        self.codes, self.counts = nn.Parameter(torch.zeros(16), requires_grad=False), {}
        self.register_buffer("average", torch.zeros(16))
        self.large = torch.zeros(2**19)
        self.head.register_forward_hook(lambda *call: seen.append(call[2].sum().item()))
    def before(self, x):
        global calls
        calls, Stateful.made, self.counts[len(self.counts)] = calls + 1, Stateful.made + 1, 1
        print("forward", calls, random.random(), numpy.random.rand())
        self.average = 0.9 * self.average + x.detach().mean((0, 1))
        self.codes.data.add_(0.1)
        torch._foreach_mul_([self.norm.weight.data, self.qkv.bias.data], 0.99)
        self.norm.bias.data.numpy()[0] += 0.1
        self.large[calls] += 1
        x = x + self.codes + torch.randn(16, generator=noise)
        return F.dropout(self.norm(x.mT).mT, 0.2)
nn.modules.module.register_module_forward_hook(lambda *_: seen.append(0))
random.seed(0), numpy.random.seed(0)
model = Stateful(IS_CAUSAL)
with torch.autocast("cpu", torch.bfloat16):
    with torch.no_grad():
        print(model(torch.tensor([[3, 4, 5, 6]])).float().sum().item())
with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
    train(model)
state = [*model.state_dict().values(), model.large[:9], torch.rand(3), noise.get_state()]
print([each.tolist() for each in state], calls, Stateful.made, model.counts, seen)
"""


def results(run):
    assert (run.status, run.of("probe-error")) == (0, [])
    return {
        each["property"]: each.get("skipped")
        or ("failed" if each["change"] > each["limit"] else "held")
        for each in run.of("experiment")
    }


@pytest.mark.parametrize("is_causal", [True, False])
def test_experiments_leave_every_kind_of_state_and_output_as_it_was(is_causal, tmp_path):
    source = MODEL + STATEFUL.replace("IS_CAUSAL", str(is_causal))
    run = run_source(source, tmp_path)
    assert results(run)["future"] == ("held" if is_causal else "failed")
    alone = subprocess.check_output([sys.executable, "-c", PRELUDE + source], text=True)
    assert run.stdout == alone


BEHIND_PYTORCH = """
calls, noise = [], torch.Generator().manual_seed(1)
def jitter(x: torch.Tensor) -> torch.Tensor:
    calls.append(1)
    return x + torch.randn(x.shape, generator=noise)
def unused(x: torch.Tensor) -> torch.Tensor:
    raise NotImplementedError
defined = torch.library.custom_op("mine::defined", unused, mutates_args=())
defined.register_kernel("cpu")(jitter)
library = torch.library.Library("mine", "FRAGMENT")
library.define("listed(Tensor x) -> Tensor")
library.impl("listed", jitter, "CPU")
held, original = torch.ops.mine.listed.default, F.scaled_dot_product_attention
class Jittered(Net):
    def before(self, x):
        return x + CALL
if "CALL" == "0":
    F.scaled_dot_product_attention = lambda q, *rest, **more: original(jitter(q), *rest, **more)
train(Jittered())
print(len(calls), torch.rand(1, generator=noise))
"""


@pytest.mark.parametrize("call", ["defined", "torch.ops.mine.defined", "held", None])
def test_state_behind_an_operator_or_a_replaced_function_is_restored(call, tmp_path):
    source = MODEL + BEHIND_PYTORCH.replace("CALL", f"{call}(x.detach() * 0)" if call else "0")
    run = run_source(source, tmp_path)
    assert results(run)["future"] == "held"
    assert run.stdout == subprocess.check_output(
        [sys.executable, "-c", PRELUDE + source], text=True
    )


UNCALLED = """
import itertools
ids = itertools.count()
@torch.library.custom_op("debug::unflatten", mutates_args=())
def tagged(x: torch.Tensor) -> torch.Tensor:
    return x + next(ids)
train(Net(False))
"""


def test_an_operator_that_only_shares_a_name_with_a_method_is_not_followed(tmp_path):
    assert results(run_source(MODEL + UNCALLED, tmp_path))["future"] == "failed"


def test_a_watch_makes_none(tmp_path):
    assert results(run_source(MODEL + "train(Net(False))", tmp_path, ATTNSCOPE_WATCH="1")) == {}


def test_running_out_of_memory_ends_only_the_experiment(tmp_path):
    source = """
class Large(Net):
    def before(self, x):
        if not torch.is_grad_enabled():
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return x
train(Large())
print("finished")
"""
    run = run_source(MODEL + source, tmp_path)
    assert (results(run)["future"], run.stdout) == ("memory", "finished\n")


def test_a_model_that_writes_to_a_file_is_not_run_again(tmp_path):
    source = """
import io
log = io.StringIO()
class Logging(Net):
    def before(self, x):
        log.write("x")
        return x
train(Logging())
print(log.getvalue())
"""
    run = run_source(MODEL + source, tmp_path)
    assert (set(results(run).values()), run.stdout) == ({"state"}, "xxx\n")


def test_what_a_model_logs_to_its_trainer_is_logged_once(tmp_path):
    source = """
import os
class Lightning(Net):
    def log(self, name):
        os.write(1, name)
    log_dict = log
    def before(self, x):
        self.log(b"x")
        return x
train(Lightning())
"""
    run = run_source(MODEL + source, tmp_path)
    assert (results(run)["future"], run.stdout) == ("held", "xxx")


def test_old_caches_and_deleted_models_are_freed(tmp_path):
    source = """
import gc, weakref
class Cached(Net):
    def forward(self, ids, past=None):
        q, k, v = self.qkv(self.embed(ids)).chunk(3, -1)
        both = torch.cat([*([] if past is None else [past]), torch.stack([k, v], -1)], 1)
        y = F.scaled_dot_product_attention(q, *both.unbind(-1), is_causal=past is None)
        return self.head(y), both
model, ids, past, caches = Cached().eval(), torch.randint(30, (2, 5)), None, []
with torch.no_grad():
    for _ in range(12):
        logits, past = model(ids, past)
        ids = logits[:, -1:].argmax(-1)
        caches.append(weakref.ref(past))
gc.collect()
print(sum(each() is not None for each in caches))
model = weakref.ref(model.embed.weight)
nn.Linear(2, 2), gc.collect()
print(model())
"""
    run = run_source(MODEL + source, tmp_path)
    assert (results(run)["cache"], run.stdout) == ("held", "2\nNone\n")


def test_nothing_holds_while_attention_has_no_effect(tmp_path):
    source = "model = Net(False); nn.init.zeros_(model.qkv.weight)\n"
    source += "ids = torch.randint(30, (3, 13))\n"
    source += "F.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:]).backward()"
    assert results(run_source("\n" + MODEL + source, tmp_path))["future"] == "inert"


def test_a_slow_healthy_model_is_run_at_most_twelve_more_times(tmp_path):
    source = """
import os, time
class Slow(Net):
    def before(self, x):
        os.write(2, b"#")
        end = time.thread_time() + 0.08
        while time.thread_time() < end: pass
        return x
model = Slow()
train(model)
with torch.no_grad():
    model.eval()(torch.tensor([[0, 0, 3, 4, 5], [1, 2, 3, 4, 5]]))
"""
    run = run_source(MODEL + source, tmp_path)
    assert set(results(run).values()) == {"held"}
    assert 4 < run.stderr.count("#") <= 4 + 12


def test_one_step_is_enough_behind_weights_that_start_at_zero(tmp_path):
    source = "model = Net(False); nn.init.zeros_(model.head.weight); train(model)"
    assert results(run_source(MODEL + source, tmp_path, ATTNSCOPE_STEPS="1"))["future"] == "failed"


@pytest.mark.parametrize(
    ("line", "property", "outcome"),
    [
        ("train(Net(False), shift=0)", "future", None),
        ("train(Net(False), shift=0)  # attnscope: expect[causal]", "future", "failed"),
        ("train(Net(False), shift=0)  # attnscope: expect[padding = 0]", "padding", "failed"),
        ("train(Net())  # attnscope: expect[separator=7]", "document", "failed"),
        ("train(Net(False))  # Attnscope: allow[future, cache]", "future", "allowed"),
        ("train(Net())  # attnscope: allow[futur]", "comment", "unknown"),
    ],
)
def test_a_comment_states_or_waives_an_expectation(line, property, outcome, tmp_path):
    assert results(run_source(MODEL + line, tmp_path)).get(property) == outcome
