import json

from probing import run_source

CHAINS = """
import json, random
draw = random.Random(3)
def move(x):
    a, b = draw.randrange(x.dim()), draw.randrange(x.dim())
    return draw.choice([
        lambda: x.transpose(a, b),
        lambda: x.narrow(a, 0, max(2, x.size(a) - 1)),
        lambda: x.contiguous(),
        lambda: x * 2,
        lambda: torch.cat([x, x.detach()], a),
    ])()
def layout(x):
    return [list(x.shape), list(x.stride()), x.storage_offset()]
class Model(nn.Module):
    def forward(self):
        x = torch.randn(3, 4, 5, 6, requires_grad=True)
        for _ in range(4):
            x = move(x)
        out = y = F.scaled_dot_product_attention(x, x, x)
        out.register_hook(lambda grad: print(json.dumps([layout(x), layout(grad)])))
        for _ in range(4):
            y = move(y)
        y.square().sum().backward()
models = [Model() for _ in range(60)]
for model in models:
    model()
"""


def tensors_of(run):
    found = {}
    for event in run.of("layout"):
        found.setdefault(event["id"], {}).update((t["name"], t) for t in event["tensors"])
    return list(found.values())


def layout(step):
    return [step["shape"], step["strides"], step["storageOffset"]]


def test_every_chain_ends_on_the_layout_that_the_call_got(tmp_path):
    run = run_source(CHAINS, tmp_path)
    recorded = tensors_of(run)
    ends = [[layout(each[name]["steps"][-1]) for name in ("q", "gradOut")] for each in recorded]
    assert ends == [json.loads(line) for line in run.stdout.splitlines()]
    assert len(ends) == 60
    steps = [step for each in recorded for name in ("q", "gradOut") for step in each[name]["steps"]]
    views = {step["operation"] for step in steps if step["isView"]}
    assert views == {"transpose", "narrow", "clone", "cat"}
    assert all("location" in step for step in steps)


def test_axes_are_named_in_the_order_of_the_script(tmp_path):
    source = """
q, k, v = (torch.randn(5, 2, 3, 4) for _ in range(3))
torch.einsum("bhij,jbhd->ibhd", torch.einsum("ibhd,jbhd->bhij", q, k).softmax(-1), v)
F.scaled_dot_product_attention(q[:1, :1], k[:1, :1], v[:1, :1], torch.zeros(3, 3))
"""
    by_hand, fused = tensors_of(run_source(source, tmp_path))
    assert by_hand["k"]["axes"] == by_hand["out"]["axes"] == ["token", "sample", "head", "dim"]
    assert fused["q"]["axes"] == ["sample", "head", "token", "dim"]
    assert fused["mask"]["axes"] == ["query", "key"]
