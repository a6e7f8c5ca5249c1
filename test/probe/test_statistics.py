import math

import pytest
import torch

from attnscope.recording.keeping import KeepingPolicy
from attnscope.tensors import scores
from attnscope.tensors.statistics import describe


@pytest.mark.parametrize("seed", range(24))
def test_the_largest_score_equals_the_whole_matrixs(seed, monkeypatch):
    monkeypatch.setattr(scores, "SCORES_AT_ONCE", 300)
    torch.manual_seed(seed)
    q, k = torch.randn(2, 4, 9, 5) * 30, torch.randn(2, 2, 11, 5)
    keep = torch.rand([(11,), (9, 11), (2, 1, 1, 11), (2, 4, 9, 11)][seed % 4]) > 0.7
    additive = torch.zeros(keep.shape).masked_fill(~keep, -1e9)
    causal = seed % 8 > 3
    visible = keep.expand(2, 4, 9, 11).tril() if causal else keep.expand(2, 4, 9, 11)
    full = (q @ k.repeat_interleave(2, 1).mT * 0.3).masked_fill(~visible, -math.inf)
    by_head = full.amax(-1).abs().masked_fill(~visible.any(-1), 0).amax(-1).flatten()

    measured = scores.measure_scores(q, k, additive if seed % 3 else keep, 0.3, causal)[0]
    assert measured["largest"] == pytest.approx(float(by_head.max()), rel=1e-5)
    assert measured["largestIn"] == int(by_head.argmax())

    grad_out = torch.ones(2, 4, 9, 3) * (torch.rand(2, 4, 9, 1) > 0.7)
    live = (~visible.any(-1) & (grad_out[..., 0] != 0)).sum(-1).flatten()
    head = scores.head_with_live_masked_rows(additive if seed % 3 else keep, causal, 11, grad_out)
    assert head == (int(live.argmax()) if live.any() else None)


def test_a_large_call_samples_its_queries_and_always_the_last(monkeypatch):
    monkeypatch.setattr(scores, "SCORES_PER_CALL", 100)
    q = torch.arange(40.0).view(40, 1)
    q[38] = 1000
    assert scores.measure_scores(q, torch.ones(10, 1), None, 1.0, False)[0]["largest"] == 39


def test_scores_and_norms_past_float32_stay_finite():
    q = torch.full((1, 4), 1e25)
    assert scores.measure_scores(q, q, None, 1.0, False)[0]["largest"] == pytest.approx(4e50)
    assert describe(q)["norm"] == pytest.approx(2e25)


def test_negative_infinity_is_a_fault_except_in_a_mask():
    tensor = torch.tensor([[0, -math.inf], [math.nan, math.inf]])
    assert describe(tensor)["nonfinite"] == {"nan": 1, "inf": 2, "first": [0, 1]}
    assert describe(tensor, is_mask=True)["nonfinite"] == {"nan": 1, "inf": 1, "first": [1, 0]}
    assert "nonfinite" not in describe(tensor[0], is_mask=True)


def test_routine_calls_cannot_use_up_the_budget_for_failures():
    policy = KeepingPolicy(1000)
    for reason in ("first-call", "score-rise", "nonfinite", "fatal"):
        assert policy.spend(reason, 100)
        while policy.spend(reason, 10):
            pass
        assert policy.spend(reason, 50, is_cut=True)


def test_all_that_is_kept_stays_within_the_budget():
    policy = KeepingPolicy(1000)
    reasons = ("first-call", "mask", "score-rise", "nonfinite", "raised", "fatal")
    kept = sum(policy.spend(each, 1, is_cut=True) for each in reasons for _ in range(1000))
    assert kept == 1000
