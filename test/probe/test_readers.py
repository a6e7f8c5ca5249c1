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


NOT_ATTENTION = """
class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, decay, x):
        kept, states = (-F.softplus(decay)).exp(), [x[:, :, 0]]
        for at in range(1, x.size(2)):
            states.append(torch.lerp(x[:, :, at], states[-1], kept[:, :, at]))
        return torch.stack(states, 2) * gate.sigmoid()
class AttnGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, gate):
        return x + y * gate.sigmoid()
class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, c, bias):
        weights = (a @ b.mT + bias).exp()
        return (weights / weights.sum(-1, keepdim=True) @ c).flip(-1)  # a fault

inputs = torch.randn(3, 2, 2, 9, 4, requires_grad=True).unbind()
Recurrence.apply(*inputs), AttnGate.apply(*inputs)
Fused.apply(*inputs, torch.randn(9, 9, requires_grad=True))
"""


def test_of_three_functions_only_attention_is_read_and_its_learned_bias_is_named(tmp_path):
    run = run_source(NOT_ATTENTION, tmp_path)
    names = [each["name"] for each in run.of("site")]
    assert [names[each["site"]] for each in run.of("unreadable")] == ["AttnGate"]
    (call,) = run.of("call")
    assert (names[call["site"]], call["declared"]["otherLearned"]) == ("Fused", "bias")


REPLACED = """
import itertools
original, ids = F.scaled_dot_product_attention, itertools.count()
def sharper(q, k, v): return original(3 * q, k, v)
def counting(q, k, v): return next(ids) * 0 + original(q, k, v)
def same(q, k, v): return original(q, k, v)
for F.scaled_dot_product_attention in (sharper, counting, same):
    q, k, v = torch.randn(3, 1, 2, 6, 4)
    F.scaled_dot_product_attention(q, k, v)
"""


def test_a_replacement_that_differs_or_cannot_be_tried_is_logged(tmp_path):
    differing, untried = run_source(REPLACED, tmp_path).of("replacement")
    assert differing["name"].startswith("sharper") and differing["difference"] > 0.3
    assert untried["name"].startswith("counting") and untried["isUntried"]
