"""The launchers here refuse what CUDA's would."""

import torch

import flash_attn
from parts import attend, learn, leaves


def launched(refusal, is_refused):
    class Attention(flash_attn.Base):
        @staticmethod
        def forward(ctx, q, k, v):
            if is_refused(q):
                raise RuntimeError(f"Triton Error [CUDA]: {refusal}")
            return flash_attn.run(ctx, lambda q, k, v: (q @ k.mT).softmax(-1) @ v, q, k, v)

    return Attention.apply


def by_head(q):
    return q.size(0) * q.size(1) > 65535


def far_apart():
    """Its pages are never touched, so they take no memory."""
    storage = torch.empty(2**31 + 64, dtype=torch.bfloat16)
    return storage.as_strided((2, 1, 4, 8), (2**31, 32, 8, 1)).normal_()


def faulty_windows_times_heads():
    """heads come to at least 66,000"""
    launched("invalid argument", by_head)(*leaves(4, samples=22000, heads=3, dim=2))  # here


def faulty_index_of_a_long_cache():
    """bad address.*2,147,483,679 from its first"""
    x = far_apart()
    launched("an illegal memory access was encountered", lambda _: True)(x, x, x)  # here


def faulty_batch_of_pixels_on_flash():
    """predicted, not run: on A100 the call fails in .*flash.*70,000"""
    for samples in (*range(1, 10), 70000):
        q, k, v = (x.bfloat16() for x in leaves(2, samples=samples, heads=1))
        with torch.no_grad():
            attend(q, k, v)  # here


def healthy_largest_batch():
    with torch.no_grad():
        attend(*(x.bfloat16() for x in leaves(2, samples=65535, heads=1)))


def healthy_kernel_within_the_grid():
    learn(launched("invalid argument", by_head)(*leaves()))


def unexplained_launch_with_many_tokens():
    launched("invalid argument", lambda _: True)(*leaves(2, samples=32, heads=4096, dim=2))
