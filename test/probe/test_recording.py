import pytest
import torch

from probing import run_source

LAYOUTS = """
from torch.nn.attention import SDPBackend, sdpa_kernel
attend = F.scaled_dot_product_attention
expected = []

def record(q, k, v, mask=None, consume=lambda out: out.transpose(1, 2).contiguous().cos().sum()):
    out = attend(q, k, v, mask)
    (consume(out) + q.sum()).backward()
    with torch.no_grad():
        expected.append({"q": q, "k": k, "v": v, "out": out})

def leaf(*shape):
    return torch.randn(shape, requires_grad=True)

record(*leaf(2, 5, 3, 2, 8).permute(2, 0, 3, 1, 4))
x = leaf(2, 2, 6, 8)
record(x, x, x, consume=torch.sum)
with sdpa_kernel(SDPBackend.MATH):
    y = leaf(2, 2, 7, 8) * 2
    record(y, y, y, leaf(7, 7))
record(leaf(1, 2, 4, 16)[..., 4:12], leaf(1, 2, 9, 8), leaf(1, 2, 9, 8), torch.rand(1, 9) > 0.3)
record(leaf(1, 2, 3, 8), torch.randn(1, 2, 3, 8), leaf(1, 2, 3, 8))
with torch.autocast("cpu", torch.bfloat16):
    z = leaf(1, 2, 10, 8)
    record(z, z, z)
torch.save(expected, "expected.pt")
"""


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    run = run_source(LAYOUTS, folder, ATTNSCOPE_WRITE="1")
    assert run.status == 0, run.stderr
    return run, torch.load(folder / "expected.pt", weights_only=True)


@pytest.mark.parametrize("call", range(5))
def test_tensors_keep_their_values_and_strides(layouts, call):
    run, expected = layouts
    for role, tensor in expected[call].items():
        stored = run.stored(call)[role]
        assert stored.stride() == tensor.stride()
        assert torch.equal(stored, tensor)


@pytest.mark.parametrize("call", range(6))
def test_each_gradient_is_that_inputs_own_even_when_inputs_are_one_tensor(layouts, call):
    stored = layouts[0].stored(call)
    inputs = [stored[role].double().contiguous().requires_grad_() for role in "qkv"]
    mask = stored.get("mask")
    if mask is not None and mask.is_floating_point():
        mask = mask.double().requires_grad_()
    out = torch.nn.functional.scaled_dot_product_attention(*inputs, mask)
    out.backward(stored["gradOut"].double())
    roles = {2: [*"qkv", "bias"], 4: "qv"}.get(call, "qkv")
    assert sorted(role for role in stored if role[0] == "d") == sorted(f"d{r}" for r in roles)
    for role in roles:
        exact = dict(zip([*"qkv", "bias"], [*inputs, mask]))[role].grad
        error = (stored[f"d{role}"] - exact).norm() / exact.norm()
        assert error < (0.05 if call == 5 else 1e-5)


def test_grad_output_keeps_permuted_and_zero_strides(layouts):
    strides = [event["tensors"]["gradOut"]["strides"] for event in layouts[0].of("backward")]
    assert strides[:2] == [[80, 8, 16, 1], [0, 0, 0, 0]]


def test_the_dtype_is_the_one_after_autocast(layouts):
    assert layouts[0].stored(5)["q"].dtype == torch.bfloat16


def test_backends_are_named(layouts):
    assert [event["backend"] for event in layouts[0].of("return")[1:3]] == ["cpu-flash", "math"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_late_nan_under_checkpointing_keeps_its_tensors_site_and_origin(tmp_path, reentrant):
    source = f"""
from torch.utils.checkpoint import checkpoint
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.TransformerDecoderLayer(8, 2, 8, 0.0) for _ in range(2))
    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, x, use_reentrant={reentrant})
        return x
model = Model()
for step in range(5):
    y = model(torch.randn(5, 2, 8, requires_grad=True))
    (y.square() * (step != 2)).sqrt().sum().backward()
"""
    run = run_source(source, tmp_path)
    assert [(site["module"], site["location"]["line"]) for site in run.of("site")] == [
        (f"blocks.{block}.{name}", 9)
        for block in (0, 1)
        for name in ("self_attn", "multihead_attn")
    ]
    origin = run.of("origin")[0]
    assert (origin["step"], origin["operation"], origin["location"]["line"]) == (2, "Sqrt", 14)
    assert {"q", "k", "v", "gradOut", "dq", "dk", "dv"} <= run.stored(origin["call"]).keys()
    assert run.of("stop") == [{"event": "stop", "reason": "nonfinite"}]


def test_calls_that_raise_are_kept_and_the_errors_are_pytorchs_own(tmp_path):
    source = """
q = torch.randn(1, 2, 4, 8, requires_grad=True)
try:
    F.scaled_dot_product_attention(q, q[..., :5], q)
except RuntimeError:
    pass
k = q * 2
out = F.scaled_dot_product_attention(q, k, q)
k += 1
out.sum().backward()
"""
    run = run_source(source, tmp_path)
    assert [(e["call"], e["phase"]) for e in run.of("raise")] == [(0, "forward"), (1, "backward")]
    assert run.stored(0)["k"].shape == (1, 2, 4, 5)
    assert "modified by an inplace operation" in run.of("end")[0]["exception"]["message"]
    assert run.of("probe-error") == []


def test_only_telling_calls_keep_their_tensors(tmp_path):
    source = """
for step in range(9):
    q = torch.ones(1, 1, 5 if step == 3 else 4, 4, requires_grad=True)
    mask = torch.full((1, q.size(2)), step != 7)
    F.scaled_dot_product_attention(q * (500 if step >= 5 else 1), q, q, mask).sum().backward()
"""
    run = run_source(source, tmp_path)
    assert len(run.of("call")) == len(run.of("backward")) == 9
    assert {event["call"]: event["reason"] for event in run.of("stored")} == {
        0: "first-call",
        1: "mask",
        3: "new-layout",
        5: "score-rise",
        7: "masked-row",
    }
