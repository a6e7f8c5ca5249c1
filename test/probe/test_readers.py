import re

from attnscope.attention_call import Traits
from probing import PROBE, run_source

SOURCE = """
class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        return (q @ k.mT).softmax(-1) @ v

x = torch.randn(1, 2, 5, 4)
F.scaled_dot_product_attention(x, x, x)
(x @ x.mT).softmax(-1) @ x
Attention.apply(x, x, x)
"""


def test_each_call_has_its_readers_traits(tmp_path):
    run = run_source(SOURCE, tmp_path)
    assert [event["traits"] for event in run.of("call")] == [
        {"title": "scaled_dot_product_attention", "library": "torch", "usesSdpaBackends": True},
        {"title": "hand-written", "isPlainAutograd": True},
        {
            "title": "the script's own kernel",
            "isCustomKernel": True,
            "hasMeasuredMask": True,
            "mayAssumeStrides": True,
        },
    ]


def test_the_logged_traits_are_those_of_the_schema():
    source = (PROBE.parent / "capture" / "traits.ts").read_text()
    schema = source.partition("z.object({")[2].partition("});")[0]
    every_trait = Traits(*[True] * len(Traits._fields))
    assert list(every_trait.describe()) == re.findall(r"^  (\w+):", schema, re.MULTILINE)
