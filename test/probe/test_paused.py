"""What the editor has a debugger evaluate, on tensors of every kind."""

import array
import base64
import json
import math
import runpy
import sys
import warnings
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.attention.bias import causal_lower_right

import attnscope

ENTRY = str(Path(attnscope.__file__).parent / "paused" / "entry.py")


@pytest.fixture
def ask(tmp_path):
    def ask(request, *values):
        reply = tmp_path / "reply.json"
        request = {**request, "reply": str(reply), "file": str(tmp_path / "call.safetensors")}
        runpy.run_path(ENTRY)["answer"](json.dumps(request), *values)
        answered = json.loads(reply.read_text())
        return answered.get("answer", answered.get("refused"))

    return ask


@pytest.fixture
def show(ask):
    return lambda value, at=None: ask({"about": "tensor", "at": at}, value)


@pytest.fixture
def save(ask, tmp_path):
    def save(axes="heads-first", **call):
        options = ask({"about": "call", "axes": axes, "names": list(call)}, *call.values())
        return (
            options
            if isinstance(options, str)
            else (options, load_file(tmp_path / "call.safetensors"))
        )

    return save


def values_of(shown):
    return array.array("d", base64.b64decode(shown["matrix"]["values"])).tolist()


def quietly(make):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make()


GRID = torch.tensor([[0.0, 1.0, 2.0], [3.0, 4.0, 6.0]])
KINDS = {
    **{
        str(each): GRID.to(each)
        for each in (
            torch.float64,
            torch.float16,
            torch.bfloat16,
            torch.float8_e4m3fn,
            torch.int64,
            torch.uint8,
            torch.uint16,
        )
    },
    "complex": (GRID * 1j).conj(),
    "negative view": (GRID * -1j).conj().imag,
    "transposed": GRID.T.contiguous().T,
    "sparse": GRID.to_sparse(),
    "csr": quietly(GRID.to_sparse_csr),
    "parameter": torch.nn.Parameter(GRID.clone()),
    "subclass": GRID.as_subclass(type("Mine", (torch.Tensor,), {})),
    "inference": torch.inference_mode()(GRID.clone)(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_values_of_every_kind(show, kind):
    shown = show(KINDS[kind])
    assert values_of(shown) == GRID.flatten().tolist()
    assert shown["summary"] == {"nan": 0, "inf": 0, "range": [0, 6], "peak": [1, 2]}


def test_a_view_opens_on_its_first_nan(show):
    base = torch.arange(120.0).reshape(2, 3, 4, 5).clone()
    base[1, 2, 3, 4], base[0, 1, 1, 2] = math.nan, -math.inf
    view = base.transpose(1, 2)[..., 1:]
    shown = show(view)
    assert shown["summary"]["firstNan"] == shown["matrix"]["index"] == [1, 3, 2, 3]
    assert shown["summary"]["firstInf"] == [0, 1, 1, 1]
    assert [
        (each["strides"], each["storageOffset"], each["storageSize"]) for each in shown["layouts"]
    ] == [([60, 20, 5, 1], 0, 120), ([60, 5, 20, 1], 1, 120)]
    assert values_of(show(view, [0, 99])) == view[0, 3].flatten().tolist()


def test_a_large_matrix_comes_in_blocks(show):
    large = torch.zeros(2100, 2100, dtype=torch.float16)
    large[2050, 1030] = math.nan
    shown = show(large)
    matrix = shown["matrix"]
    assert (matrix["top"], matrix["left"], matrix["rows"], matrix["columns"]) == (
        2048,
        1024,
        52,
        1024,
    )
    assert shown["summary"]["firstNan"] == [2050, 1030]
    assert math.isnan(values_of(shown)[2 * 1024 + 6])
    huge = show(torch.ones(1).expand(2**20, 2**20, 2, 2))
    assert "summary" not in huge and values_of(huge) == [1] * 4


def test_scalars_and_vectors(show):
    assert values_of(show(torch.tensor(2.5))) == [2.5]
    assert values_of(show(torch.tensor([True, False]))) == [1, 0]


@pytest.mark.parametrize(("layout", "starts"), [(torch.jagged, [0, 2]), (torch.strided, [0, 6])])
def test_nested(show, layout, starts):
    items = [GRID, torch.full((4, 3), 9.0)]
    nested = quietly(lambda: torch.nested.nested_tensor(items, layout=layout))
    shown = show(nested)
    assert (shown["shape"], shown["packing"]["starts"]) == ([2, "j", 3], starts)
    assert (shown["matrix"]["index"], values_of(shown)) == ([1, 0, 0], [9] * 12)
    assert values_of(show(nested, [0])) == GRID.flatten().tolist()


def test_tensors_with_no_values_keep_their_strides(show):
    freed, shrunk = torch.ones(4, 4), torch.ones(4, 4)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(8)
    for tensor, why in [
        (freed, "freed"),
        (shrunk, "freed"),
        (torch.ones(4, 4, device="meta"), "meta"),
    ]:
        shown = show(tensor)
        assert why in shown["unread"] and shown["layouts"][-1]["strides"] == [4, 1]
    assert show(torch.ones(0, 3))["unread"] == "it has no elements"
    seen = []
    torch.vmap(lambda row: seen.append(show(row)) or row)(GRID)
    assert "torch.func" in seen[0]["unread"]


def test_other_values_are_refused(show):
    assert show(3) == "it is of type int, and not a torch.Tensor"
    assert "Expand it" in show([GRID])


def test_the_program_stays_as_it_was(show, save):
    class Counting(torch.overrides.TorchFunctionMode):
        seen = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.seen += any(each is q for each in args)
            return func(*args, **(kwargs or {}))

    q = torch.randn(1, 2, 4, 8, dtype=torch.float64, requires_grad=True) * 2

    def state():
        probe = {name: each for name, each in sys.modules.items() if name.startswith("attnscope")}
        return (
            q.tolist(),
            q._version,
            torch.get_rng_state().tolist(),
            list(sys.path),
            probe,
            torch.is_grad_enabled(),
        )

    before = state()
    with Counting() as mode:
        assert show(q)["gradFn"] == "MulBackward0"
        assert save(q=q, k=q, v=q)[1]["grad_out"].any()
    assert mode.seen == 0 and state() == before


def test_a_call_is_saved_as_pytorch_would_take_it(save):
    q, k = torch.randn(2, 5, 4, 8), torch.randn(2, 7, 2, 8)
    mask = torch.ones(5, 7, dtype=torch.bool).tril().expand(2, 4, 5, 7)
    with torch.autocast("cpu", torch.bfloat16):
        options, saved = save(
            "sequence-first", q=q, k=k, v=k, mask=mask, scale=torch.tensor(0.5), dropout=0.1
        )
    assert options == {
        "scale": 0.5,
        "hasDropout": True,
        "hasLearnedMask": False,
        "autocast": "bfloat16",
    }
    assert torch.equal(saved["q"], q.transpose(1, 2).bfloat16())
    assert torch.equal(saved["mask"], mask[:1, :1])
    assert saved["grad_out"].shape == (2, 4, 5, 8)


def test_other_forms_of_call(save):
    five = torch.randn(2, 3, 2, 4, 8)
    assert save(q=five, k=five, v=five, mask=torch.zeros(3, 1, 4, 4))[1]["mask"].shape == (
        6,
        1,
        4,
        4,
    )
    assert (
        save(q=GRID, k=GRID, v=GRID, mask=causal_lower_right(2, 2))[0]["corner"] == "bottom-right"
    )
    items = [torch.randn(length, 2, 8) for length in (3, 5)]
    jagged = torch.nested.nested_tensor(items, layout=torch.jagged).transpose(1, 2)
    saved = save(q=jagged, k=jagged, v=jagged)[1]
    assert saved["cu_seqlens_q"].tolist() == [0, 3, 8]
    assert torch.equal(saved["q"][0], torch.cat(items).transpose(0, 1))


def test_calls_that_cannot_be_replayed(save):
    q, k = torch.randn(1, 4, 3, 8), torch.randn(1, 2, 3, 8)
    assert "enable_gqa is not set" in save(q=q, k=k, v=k, grouped=False)
    assert save(q=q, k=None, v=k) == "k is of type NoneType, and not a torch.Tensor"
    assert "q is int64" in save(q=q.long(), k=k, v=k)
    huge = q[:, :, :1].expand(1, 4, 2**26, 8)
    assert "over 2^28" in save(q=huge, k=q, v=q)
