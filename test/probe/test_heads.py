import json
import math
import os
from types import SimpleNamespace

import pytest
import torch

from attnscope.capture import heads_file
from attnscope.tensors.heads import ScoreForm, norm_by_head, weights_by_head
from probing import run_source


def expected(scores, visible):
    """Row by row, in float64."""
    heads = {"score": [], "entropy": [], "first": []}
    for head in range(scores.size(1)):
        rows = zip(
            scores[:, head].flatten(0, 1).double(), visible.expand_as(scores)[:, head].flatten(0, 1)
        )
        seen = [row[keep] for row, keep in rows if keep.any()]
        weights = [row.softmax(0) for row in seen if len(row) > 1]
        heads["score"].append(max(abs(float(row.max())) for row in seen))
        heads["entropy"].append(sum(float(-(w * w.log()).sum()) for w in weights) / len(weights))
        heads["first"].append(sum(float(w[0]) for w in weights) / len(weights))
    return {name: pytest.approx(values, rel=1e-4) for name, values in heads.items()}


ROW, KEY = torch.arange(7)[:, None], torch.arange(10)
PADDED = (torch.tensor([0, 4])[:, None] <= KEY)[:, None, None]
PACKING = {"queryOffsets": [0, 3, 7], "keyOffsets": [0, 6, 10]}
SLOPES = torch.tensor([0.5, 0.25, 0.1, 0.0])
FORMS = {
    "plain": (None, False, {}, KEY >= 0),
    "left padding": (PADDED, True, {}, PADDED & (KEY <= ROW)),
    "finite fill": (torch.where(PADDED, 0, -1e9), True, {}, PADDED & (KEY <= ROW)),
    "bottom right": (None, True, {"corner": "bottom-right"}, KEY <= ROW + 3),
    "window": (None, False, {"window": {"before": 2, "after": 1}}, (KEY - ROW + 0.5).abs() < 2),
    "packed": (None, False, {"packing": PACKING}, (ROW < 3) == (KEY < 6)),
    "cap and slopes": (None, True, {"softCap": 2.0, "alibiSlopes": SLOPES.tolist()}, KEY <= ROW),
}


@pytest.mark.parametrize("name", FORMS)
def test_heads_are_measured_as_the_softmax_sees_them(name):
    mask, causal, variant, visible = FORMS[name]
    torch.manual_seed(0)
    q, k = torch.randn(2, 4, 7, 8), torch.randn(2, 2, 10, 8)
    scores = 0.6 * q @ k.repeat_interleave(2, 1).mT
    if "softCap" in variant:
        scores = 2 * (scores / 2).tanh() - SLOPES[:, None, None] * (KEY - ROW).abs()
    measured = weights_by_head(q, k, ScoreForm(mask, 0.6, causal, variant), 2**20)
    assert {name: each.tolist() for name, each in measured.items()} == expected(scores, visible)


def test_a_gradient_has_one_norm_for_each_head():
    gradient = torch.randn(3, 4, 5, 6)
    assert norm_by_head(gradient).tolist() == pytest.approx(
        [float(gradient[:, head].norm()) for head in range(4)]
    )


def readings(run):
    return [json.loads(line) for line in (run.folder / "heads.jsonl").read_text().splitlines()]


THREE_WAYS = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
torch.manual_seed(0)
q, k, v = (torch.randn(2, 3, 16, 16) for _ in "qkv")
bias, future = torch.randn(3, 16, 16), torch.ones(16, 16).triu(1).bool()
F.scaled_dot_product_attention(q, k, v, bias.masked_fill(future, -torch.inf))
(q @ k.mT / 4 + bias).masked_fill(future, -1e9).softmax(-1) @ v
mask = create_block_mask(lambda b, h, i, j: j <= i, None, None, 16, 16, device="cpu")
flex_attention(q, k, v, lambda score, b, h, i, j: score + bias[h, i, j], mask)
"""


def test_the_same_attention_reads_the_same_however_it_is_written(tmp_path):
    fused, *others = readings(run_source(THREE_WAYS, tmp_path))
    assert len(others) == 2
    for other in others:
        for name in ("score", "entropy", "first"):
            assert other[name] == pytest.approx(fused[name], rel=2e-3)


LOGGING = """
import attnscope, json
torch.manual_seed(0)
model = nn.Sequential(*(nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True) for _ in "ab"))
optimizer, scaler = torch.optim.SGD(model.parameters(), 0), torch.amp.GradScaler("cpu", 1024.0)
x, logged = torch.randn(2, 6, 8), []
for step in range(12):
    optimizer.zero_grad()
    loss = model(x).sin().sum()
    if step % 2:
        scaler.scale(loss).backward(), scaler.step(optimizer), scaler.update()
    else:
        loss.backward(), optimizer.step()
    logged.append(attnscope.health())
print(json.dumps([logged, attnscope.health(per_head=False)]))
"""


def test_a_script_and_tensorboard_get_the_same_flat_numbers(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    settings = {"ATTNSCOPE_TENSORBOARD": str(tmp_path / "board"), "ATTNSCOPE_HEALTH_EVERY": "5"}
    settings["PYTHONPATH"] = os.environ.get("PYTHONPATH")
    run = run_source(LOGGING, tmp_path, ATTNSCOPE_WATCH="1", **settings)
    logged, by_layer = json.loads(run.stdout)
    steps = [each.pop("attention/measured_at_step") for each in logged]
    assert steps == [0, 1, 2, 2, 2, 5, 5, 5, 5, 5, 10, 10]
    # The weights never change, so deep, light and loss-scaled steps must agree.
    assert all(each == pytest.approx(logged[0], rel=1e-4) for each in logged)
    key = "attention_entropy/Sequential.1.self_attn"
    assert by_layer[key] == min(logged[-1][f"{key}/head_{head}"] for head in range(2))
    assert (len(logged[0]), len(by_layer)) == (2 + 2 * 4 * 3, 3 + 2 * 4)
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [(each.step, each.value) for each in board.Scalars(key)] == [
        (step, pytest.approx(by_layer[key], rel=1e-4)) for step in (0, 1, 2, 5, 10)
    ]


# As Lightning does, it starts the second rank itself, and sets no RANK.
TWO_RANKS = """
import os, subprocess, sys, torch.distributed as dist
rank = len(sys.argv) - 1
other = None if rank else subprocess.Popen([sys.executable, __file__, "second"])
store = dist.FileStore(os.environ["STORE"], 2)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
x = nn.Parameter(torch.full((1, 1, 3, 4), 1.0 + rank))
optimizer = torch.optim.SGD([x], 0)
for _ in range(2):
    F.scaled_dot_product_attention(x, x, x).sum().backward()
    optimizer.step()
dist.barrier()
other and other.wait()
"""


def test_each_rank_has_a_run_of_its_own_in_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = tmp_path / "board"
    settings = {"ATTNSCOPE_TENSORBOARD": str(board), "STORE": str(tmp_path / "store")}
    settings.update(PYTHONPATH=os.environ.get("PYTHONPATH"), GLOO_SOCKET_IFNAME="lo")
    assert run_source(TWO_RANKS, tmp_path, ATTNSCOPE_WATCH="1", **settings).status == 0
    for folder, score in [(board, 2), (board / "rank-1", 8)]:
        logged = EventAccumulator(str(folder)).Reload().Scalars("attention/largest_score")
        assert [(each.step, each.value) for each in logged] == [(0, score), (1, score)]


VALIDATED = """
torch.manual_seed(0)
layer, x = nn.MultiheadAttention(8, 2), torch.randn(6, 2, 8)
optimizer = torch.optim.SGD(layer.parameters(), 0)
def attend(x): return layer(x, x, x, need_weights=False)[0]
for step in range(10):
    attend(x).sum().backward(), optimizer.step()
    if step in (5, 9):
        with torch.no_grad():
            attend(9 * x)
"""


def test_validation_is_not_taken_for_a_step_of_training(tmp_path):
    run = run_source(VALIDATED, tmp_path, ATTNSCOPE_WATCH="1", ATTNSCOPE_HEALTH_EVERY="5")
    first, *later = readings(run)
    assert later and all(each["score"] == pytest.approx(first["score"]) for each in later)


def test_a_long_file_is_thinned_and_keeps_its_first_and_latest_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(heads_file, "MAX_STEPS", 64)
    file = heads_file.HeadsFile(SimpleNamespace(is_open=True, folder=tmp_path))
    for step in range(2000):
        file.append(step, {site: {"score": [step, math.nan]} for site in range(2)})
    lines = readings(SimpleNamespace(folder=tmp_path))
    steps = [line["step"] for line in lines[::2]]
    assert len(steps) <= 64 and steps[:3] == [0, 1, 2] and steps[-16:] == list(range(1984, 2000))
    assert max(later - step for step, later in zip(steps, steps[1:])) < 300
    assert all(line["score"] == [line["step"], None] for line in lines)


TOKENS = """
letters = "\\nabc"
def encode(text): return [letters.index(each) for each in text]
def decode(ids): return "".join(letters[each] for each in ids)
table, layer = nn.Embedding(4, 8), nn.MultiheadAttention(8, 2, batch_first=True)
asked = table(torch.tensor([encode("ab"), encode("ca")]))
known = table(torch.tensor([encode("c\\nb"), encode("bba")]))
layer(asked, known, known, need_weights=False)[0].sum().backward()
one = table(torch.tensor([encode("cab")]))
layer(one, one, one, need_weights=False)
"""


def test_positions_get_their_tokens_only_when_asked(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    found, single = run_source(TOKENS, tmp_path / "a", ATTNSCOPE_TOKENS="1").of("provenance")
    assert found["queryTokens"] == [["a", "b"], ["c", "a"]]
    assert found["keyTokens"] == [["c", "\n", "b"], ["b", "b", "a"]]
    assert (single["queryTokens"], single["keyTokens"]) == ([["c", "a", "b"]], 2)
    assert "keyTokens" not in run_source(TOKENS, tmp_path / "b").of("provenance")[0]


ANOTHER_TOKENIZER = """
import sys, types
class Encoding:
    def decode(self, ids): return "x"
sys.modules["tiktoken.core"] = types.SimpleNamespace(Encoding=Encoding)
other = Encoding()
"""
AUTOENCODER = """
def decode(codes):
    layer.eval()
    return "x"
"""


def test_tokenizers_of_two_kinds_that_disagree_give_no_labels(tmp_path):
    run = run_source(ANOTHER_TOKENIZER + TOKENS, tmp_path, ATTNSCOPE_TOKENS="1")
    assert [each.get("keyTokens") for each in run.of("provenance")] == [None, None]


def test_a_decode_that_uses_a_model_is_not_called(tmp_path):
    source = TOKENS.replace("\ntable,", f"{AUTOENCODER}table,") + "print(layer.training)"
    run = run_source(source, tmp_path, ATTNSCOPE_TOKENS="1")
    assert (run.stdout, run.of("provenance")[0].get("keyTokens")) == ("True\n", None)
