"""Pieces of scripts that were written for a GPU. A docstring lists the changes that must be noted.

`redirect` cannot be undone, so this file runs itself as a script, which forks for each piece.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from attnscope.on_cpu import redirect
from probing import PROBE

PIECES = {}


def piece(function):
    PIECES[function.__name__] = function
    return function


@piece
def nothing_is_noted_for_a_cpu_script():
    torch.manual_seed(0)
    model = nn.Linear(2, 2).to("cpu")
    checkpoint(model, torch.ones(2), use_reentrant=False).sum().backward()
    torch.optim.AdamW(model.parameters()).step()


@piece
def tensors_and_modules():
    "device"
    x = torch.ones(2, 3, 1, 2)
    made = [
        *(x.cuda(), x.cuda(0, non_blocking=True), x.to("cuda:0"), x.to(0), x.to(device="cuda")),
        *(x.to(torch.device("cuda", 1)), x.to(torch.device(0)), x.pin_memory()),
        *(
            torch.ones(1, device="cuda"),
            torch.tensor([1.0], device=0),
            x.new_ones(1, device="cuda"),
        ),
        *(torch.ones(1, pin_memory=True), torch.ones_like(x, device="cuda")),
        *(torch.cuda.FloatTensor([1]), x.long().type("torch.cuda.FloatTensor")),
    ]
    assert all(each.is_cpu and each.dtype == torch.float32 and each.all() for each in made)
    assert x.to("cuda", torch.float16).dtype == torch.float16
    assert x.cuda(memory_format=torch.channels_last).stride() == (6, 1, 6, 3)
    assert x.to("meta").is_meta
    assert torch.device("cuda:0").type == "cuda"
    for module in (nn.Linear(2, 2, device="cuda"), nn.Linear(2, 2).cuda(), nn.Linear(2, 2).to(0)):
        assert nn.DataParallel(module)(x).is_cpu
    assert nn.Linear(2, 2, device="meta").to_empty(device="cuda").weight.is_cpu
    assert nn.Linear(2, 2).to("cuda", torch.bfloat16).weight.dtype == torch.bfloat16
    assert len(list(torch.utils.data.DataLoader(x, pin_memory=True, num_workers=1))) == 2


@piece
def default_device():
    "device"
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cpu
    torch.set_default_device("cuda")
    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda grad: grad.cuda())
    x.sum().backward()
    with torch.device("meta"):
        assert torch.ones(1).is_meta
    assert torch.ones(1).is_cpu


@piece
def random_numbers():
    "device stub"
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator)
    drawn = torch.randn(4, device="cuda", generator=generator)
    torch.cuda.manual_seed_all(3)
    state = torch.cuda.random.get_rng_state()
    with torch.random.fork_rng([0]):
        assert torch.randn(4, device="cuda").equal(drawn)
    torch.randn(1)
    torch.cuda.set_rng_state(state)
    torch.cuda.set_rng_state_all([torch.zeros(16, dtype=torch.uint8)])
    assert torch.randn(4, device="cuda").equal(drawn)


@piece
def checkpoints():
    "device"
    torch.serialization.register_package(0, lambda _: "cuda:1", lambda *_: None)
    saved = io.BytesIO()
    torch.save({"weight": torch.arange(3.0)}, saved)
    assert b"cuda:1" in zipfile.ZipFile(saved).read("archive/data.pkl")
    for place in (
        None,
        "cuda",
        torch.device("cuda:0"),
        {"cuda:1": "cuda:0"},
        lambda s, _: s.cuda(),
    ):
        loaded = torch.load(io.BytesIO(saved.getvalue()), map_location=place, weights_only=True)
        assert loaded["weight"].tolist() == [0, 1, 2]


@piece
def questions_about_the_card():
    "stub"
    from torch._inductor.codecache import CacheBase

    cuda = torch.cuda
    assert cuda.is_available() and cuda.device_count() == 1
    assert torch._utils._get_available_device_type() != "cuda"
    assert cuda.get_device_capability() == (7, 5) and cuda.get_device_properties(0).major == 7
    assert "sm_75" in cuda.get_device_name(0)
    assert cuda.is_bf16_supported() and not cuda.is_bf16_supported(including_emulation=False)
    assert "device" not in CacheBase.get_system()
    cuda.set_device("cuda:1")
    assert cuda.current_device() == 1
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == cuda.memory_stats()["allocated_bytes.all.peak"] == 0
    assert cuda.mem_get_info()[1] == cuda.get_device_properties("cuda").total_memory
    if hasattr(torch, "accelerator"):
        assert torch.accelerator.is_available()
        assert torch.accelerator.current_accelerator().type == "cuda"
        torch.accelerator.synchronize()


@piece
def streams_and_events():
    "stub"
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    side = torch.cuda.Stream(device="cuda")
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(side), torch.cuda.nvtx.range("copy"):
        torch.ones(1).record_stream(side)
    torch.cuda.current_stream().wait_stream(side)
    side.record_event(end).synchronize()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


@piece
def autocast_in_each_spelling():
    "autocast"
    x = torch.ones(2, 2)
    for context, dtype in (
        (torch.autocast("cuda"), torch.float16),
        (torch.cuda.amp.autocast(), torch.float16),
        (torch.amp.autocast(device_type="cuda", dtype=torch.bfloat16), torch.bfloat16),
        (torch.autocast(x.device.type), torch.float16),
    ):
        with context:
            for device in ("cuda", x.device.type):
                with torch.autocast(device, enabled=False):
                    assert (x @ x).dtype == torch.float32 and not torch.is_autocast_enabled()
            assert (x @ x).dtype == torch.get_autocast_dtype("cuda") == dtype
            assert torch.is_autocast_enabled()
        assert (x @ x).dtype == torch.float32 and not torch.is_autocast_enabled()


@piece
def autocast_overflows_where_cuda_does():
    "autocast"
    x = torch.full((4,), 300.0, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cuda"):
        assert (x @ x).isinf()
        assert (x**2).sum().item() == 360_000
        assert (x / 20).exp().isfinite().all()
        (x * 200).sum().backward()
        items = torch.nested.nested_tensor([x[None], x.expand(2, 4)], layout=torch.jagged)
        assert items.softmax(-1).dtype == torch.float32
    assert x.grad.tolist() == [200] * 4


def operations(device):
    def new(*shape, dtype=torch.float16):
        return torch.ones(shape, dtype=dtype, device=device)

    half, wide, index = new(2, 2), new(2, 2, dtype=torch.float32), new(2, 2, dtype=torch.long)
    row, wide_row, places = new(2), new(2, dtype=torch.float32), new(2, dtype=torch.long)
    unary = "acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan"
    for x in (half, new(2, 2, dtype=torch.float64), index):
        for name in (*unary.split(), "sum", "tanh", "sigmoid", "sqrt", "square"):
            yield getattr(torch, name)(x)
        yield from (x**2, 2**x, x**x, x.sum(0), x.cumsum(0), x.cumprod(0), x.logsumexp(0))
    yield from (half.softmax(0), half.log_softmax(0), half.mean(), half.norm(), F.softplus(half))
    yield from (half.softmax(0, torch.float16), half.sum(dtype=torch.float16), F.gelu(half))
    yield from (F.layer_norm(half, (2,), wide_row), F.group_norm(half, 1), F.rms_norm(half, (2,)))
    yield from (F.normalize(half), F.cosine_similarity(half, half), torch.linalg.matrix_norm(half))
    yield from (torch.dist(half, half), torch.renorm(half, 2, 0, 1))
    yield F.interpolate(new(1, 1, 2, 2), scale_factor=2, mode="bilinear")
    yield from (torch.einsum("ij,ij->ij", wide, wide), wide.mv(wide_row), wide @ half)
    yield from (torch.linalg.multi_dot([wide, wide]), wide.addr(wide_row, wide_row))
    for other, other_row in ((half, row), (wide, wide_row)):
        yield from (half.addcmul(half, other), row.dot(other_row), half.atan2(other))
        yield from (half.scatter_add(0, index, other), half.index_put((places,), other))
        yield torch.tensordot(half, other)


@piece
def autocast_gives_the_dtypes_that_cudas_gives_to_fake_tensors():
    "autocast"
    from torch._subclasses import FakeTensorMode

    with torch.autocast("cuda"):
        here = [each.dtype for each in operations("cpu")]
    torch.overrides._pop_mode()
    torch.set_autocast_enabled("cuda", True)
    with FakeTensorMode():
        results = list(operations("cuda"))
    assert all(each.is_cuda for each in results)
    assert [(at, dtype) for at, dtype in enumerate(here) if dtype != results[at].dtype] == []


@piece
def autocast_covers_every_operator_that_cudas_does():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    gpu_only = ("cudnn", "miopen", "_thnn_fused", "flash_attention", "dimname", "names_")
    assert not [
        name
        for name in torch._C._dispatch_get_all_op_names()
        if has_kernel(name, "AutocastCUDA") and not has_kernel(name, "AutocastCPU")
        if not any(word in name.lower() for word in gpu_only)
    ]


@piece
def loss_scaling_with_a_fused_optimizer():
    "autocast device grad-scaler"
    for scaler in (
        torch.amp.GradScaler(),
        torch.amp.GradScaler("cuda"),
        torch.cuda.amp.GradScaler(),
    ):
        model = nn.Linear(1, 1, bias=False).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        moved = []
        for _ in range(2):
            before = model.weight.item()
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = model(torch.ones(1, device="cuda")).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            moved.append(model.weight.item() != before)
        assert (moved, scaler.get_scale()) == ([False, True], 2**15)


@piece
def custom_functions():
    "autocast"
    amp, seen = torch.amp, []

    def run(forward_decorator, backward_decorator):
        class Square(torch.autograd.Function):
            @staticmethod
            @forward_decorator
            def forward(ctx, x):
                seen.append((x.dtype, (x @ x).dtype))
                return x @ x

            @staticmethod
            @backward_decorator
            def backward(ctx, grad):
                seen.append((grad.float() @ grad.float()).dtype)
                return grad

        with torch.autocast("cuda"):
            y = Square.apply(torch.ones(2, 2, dtype=torch.float16, requires_grad=True))
        y.sum().backward()

    run(amp.custom_fwd(device_type="cuda"), amp.custom_bwd(device_type="cuda"))
    run(torch.cuda.amp.custom_fwd(cast_inputs=torch.float32), torch.cuda.amp.custom_bwd)
    assert seen == [(torch.float16,) * 2, torch.float16, (torch.float32,) * 2, torch.float32]


@piece
def backends_that_a_cpu_lacks():
    "sdpa-backend"
    q = torch.randn(1, 2, 4, 8)
    expected = F.scaled_dot_product_attention(q, q, q)
    items = torch.nested.nested_tensor([q[0, :, :2], q[0, :1, :2]], layout=torch.jagged)
    switches = torch.backends.cuda
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        torch.testing.assert_close(F.scaled_dot_product_attention(q, q, q), expected)
        F.scaled_dot_product_attention(*[items.transpose(1, 2)] * 3)
        assert switches.mem_efficient_sdp_enabled()
        assert not switches.math_sdp_enabled() and not switches.flash_sdp_enabled()
    assert switches.math_sdp_enabled()
    with switches.sdp_kernel(enable_math=False, enable_mem_efficient=False):
        F.scaled_dot_product_attention(q, q, q, dropout_p=0.5)
        assert not switches.math_sdp_enabled()


@piece
def recomputes():
    "autocast device"
    seen = []

    def block(x):
        scores = x @ torch.eye(2, device="cuda")
        seen.append((scores.dtype, scores.softmax(0).dtype))
        return scores.exp()

    for is_reentrant in (False, True):
        with torch.autocast("cuda"):
            y = checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=is_reentrant)
        y.sum().backward()
    assert seen == [(torch.float16, torch.float32)] * 4


@piece
def threads():
    "device"
    made = [ThreadPoolExecutor().submit(lambda: torch.ones(1).cuda()).result()]

    class Prefetcher(threading.Thread):
        def run(self):
            made.append(torch.ones(1, device="cuda"))

    thread = Prefetcher()
    thread.start()
    thread.join()
    assert made == [1, 1]


@piece
def fused_evaluation_path_and_torchscript():
    "device"
    attention, x = nn.MultiheadAttention(8, 2, batch_first=True).cuda().eval(), torch.ones(1, 2, 8)
    if hasattr(torch.jit, "script"):  # gone in 2.16
        torch.jit.script(attention)(x, x, x)
    F.multi_head_attention_forward = None
    with torch.no_grad():
        attention(x, x, x)


@piece
def compiled_whole():
    "autocast device sdpa-backend stub"

    def block(x):
        return (x.cuda() * torch.ones(8, device="cuda")).to(0)

    def model(x):
        x = checkpoint(block, x, use_reentrant=False)
        device = "cuda" if torch.cuda.is_available() else "meta"
        with torch.autocast("cuda"):
            q = (x.cuda() + torch.arange(8, device=device)).to("cuda:0")[None, None]
            out = F.scaled_dot_product_attention(q, q, q)
            return out, out.softmax(-1)

    x = torch.randn(4, 8, requires_grad=True)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        out, weights = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
        torch.testing.assert_close(weights, model(x)[1])
    weights.square().sum().backward()
    assert (out.dtype, weights.dtype) == (torch.float16, torch.float32)


@piece
def two_ranks():
    "device process-group stub"
    import torch.distributed as dist

    with tempfile.TemporaryDirectory() as folder:
        child = os.fork()
        rank = int(child == 0)
        assert dist.is_nccl_available()
        torch.cuda.set_device(rank)
        place = {"rank": rank, "world_size": 2, "device_id": torch.device("cuda", rank)}
        dist.init_process_group("nccl", f"file://{folder}/store", **place)
        model = nn.Linear(1, 1).to(rank)
        parallel = nn.parallel.DistributedDataParallel(model, [rank], output_device=rank)
        parallel(torch.full((1,), 2.0 * rank, device=rank)).sum().backward()
        dist.barrier(dist.new_group(backend=dist.Backend.NCCL), device_ids=[rank])
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
    assert model.weight.grad.item() == 1


@pytest.fixture(scope="module")
def outcomes():
    paths = os.pathsep.join(filter(None, [str(PROBE), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": paths, "ATTNSCOPE_CAPABILITY": "7.5", "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=env))


@pytest.mark.parametrize("name", PIECES)
def test_piece(name, outcomes):
    assert outcomes[name]["error"] is None, outcomes[name]["error"]
    assert outcomes[name]["notes"] == (PIECES[name].__doc__ or "").split()


def outcome_of(function):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        error = None
        try:
            function()
        except BaseException:
            error = traceback.format_exc()
        os.write(writing, json.dumps({"error": error, "notes": sorted(notes)}).encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        written = pipe.read()
    os.waitpid(child, 0)
    return json.JSONDecoder().raw_decode(written)[0]


if __name__ == "__main__":
    notes = set()
    redirect(notes.add)
    import torch._dynamo  # once for all the forks

    warnings.simplefilter("ignore")
    print(json.dumps({name: outcome_of(PIECES[name]) for name in sys.argv[1:] or PIECES}))
