import contextlib

import torch
from torch.nn.attention.flex_attention import flex_attention

import mock_driver
from parts import attend, learn, leaves


def kernels(shared_bytes):
    """A small limit, since small kernels compile quickly."""
    mock_driver.install(86, shared_bytes)
    import triton_attention

    return triton_attention


def flex(dim, **given):
    with torch.no_grad():
        flex_attention(*(x.bfloat16() for x in leaves(128, samples=1, heads=1, dim=dim)), **given)


def faulty_too_many_stages():
    """attend_tile: with BLOCK=32, DIM=32, num_stages=4, num_warps=4, it needs [\\d,]+ bytes .*compiler's own.* allows 13,000"""
    own = kernels(13_000)
    own.attend_tile[(1,)](*own.arguments(), 32, DIM=32, num_stages=4)  # here, verified


def faulty_even_with_one_stage():
    """num_stages=2, num_warps=4, it needs .* allows 1,000"""
    own = kernels(1000)
    own.attend_tile[(1,)](*own.arguments(), BLOCK=32, DIM=32, num_stages=2)  # here


def faulty_every_tuned_configuration():
    """no configuration of the autotuner fits: with BLOCK=32"""
    own = kernels(13_000)
    own.tuned(4, 5)[(1,)](*own.arguments(), DIM=32)  # here, verified


def faulty_error_with_no_kernel_behind_it():
    """A Triton kernel: it needs 131,072 bytes of shared memory .* allows 101,376"""
    raise RuntimeError("No valid triton configs. OutOfMemoryError: out of resource: triton_tem_fused_0 Required: 131072 Hardware limit:101376 Reducing block sizes")  # here


def faulty_wide_heads_on_the_common_gpu():
    """predicted, not run: once under torch.compile, on A100, forward's 128×128 tiles.* allows 166,912"""
    q, k, v = (x.detach().bfloat16() for x in leaves(128, samples=1, heads=1, dim=512))
    flex_attention(q, k, v, kernel_options={"BLOCK_M": 128, "BLOCK_N": 128})  # here


def healthy_autotuner_that_skips_what_does_not_fit():
    own = kernels(13_000)
    own.tuned(4, 2)[(1,)](*own.arguments(), DIM=32)
    learn(attend(*leaves()))


def healthy_overflow_that_the_script_catches():
    own = kernels(13_000)
    with contextlib.suppress(Exception):
        own.attend_tile[(1,)](*own.arguments(), 32, 32, num_stages=4)
    learn(attend(*leaves()))


def healthy_default_tiles():
    flex(128)


def unexplained_too_many_threads():
    learn(attend(*leaves()))
    raise RuntimeError("out of resource: threads, Required: 2048, Hardware limit: 1024.")
