"""Makes a CUDA build of PyTorch, and Triton, believe in a GPU of any target.

test/backends/mock_cuda.c must be preloaded: it stands in for the runtime. This module answers what
Python asks about the device, so that one process can visit many targets of one vendor.
"""

import functools
import gc
import os
import types

import torch
import torch.utils._triton

WARP_SIZES = {"cuda": 32, "hip": 64}
_device = types.SimpleNamespace(
    name="mock",
    total_memory=1 << 36,
    multi_processor_count=108,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    L2_cache_size=40 << 20,
    is_integrated=False,
)
# Per block, after opting in. Other targets get the smallest figure of their generation.
SHARED_BYTES = {"sm_70": 98304, "sm_75": 65536, "sm_80": 166912, "sm_90": 232448, "sm_100": 232448}
_target = None


def backend_of(target):
    return "hip" if target.startswith("gfx") else "cuda"


def triton_target():
    from triton.backends.compiler import GPUTarget

    backend = backend_of(_target)
    return GPUTarget(
        backend, _target if backend == "hip" else int(_target[3:]), WARP_SIZES[backend]
    )


class Driver:
    get_current_target = staticmethod(triton_target)

    def get_current_device(self):
        return 0


def install(target):
    """Call before Inductor is imported, since it reads the vendor as it loads."""
    os.environ["MOCK_CAPABILITY"] = "80"
    torch.cuda._queued_calls.clear()  # They check the device against the build.
    torch.cuda.init()
    if backend_of(target) == "hip":
        torch.version.hip, torch.version.cuda = "6.4.0", None
        # Triton 3.1 and 3.2 ask ROCm's linker for its version before they compile anything.
        os.environ.setdefault("TRITON_HIP_LLD_PATH", "/bin/true")
    torch.cuda.get_device_properties = lambda device=None: _device
    _describe(target)

    from triton.runtime import driver

    driver.set_active(Driver())
    from torch._inductor.runtime import triton_helpers

    triton_helpers.set_driver_to_gpu = lambda: None
    # Otherwise Triton's whole library is hashed, for a cache that is off.
    torch.utils._triton.triton_hash_with_backend = lambda: "MOCK"


def switch_to(target):
    if backend_of(target) != backend_of(_target):
        raise ValueError(f"{target} needs another process than {_target}.")
    if target != _target:
        _describe(target)
        _forget_device()


def _describe(target):
    global _target
    _target = target
    backend = backend_of(target)
    digits = target[3:]
    _device.major = int(digits[:-2] if backend == "hip" else digits[:-1])
    _device.minor = int(digits[-2] if backend == "hip" else digits[-1])
    _device.gcnArchName = f"{target}:sramecc+:xnack-" if backend == "hip" else _device.name
    _device.warp_size = WARP_SIZES[backend]
    shared = SHARED_BYTES.get(target, 65536 if backend == "hip" else 101376)
    _device.shared_memory_per_block_optin = _device.shared_memory_per_multiprocessor = shared
    _device.shared_memory_per_block = 65536 if backend == "hip" else 49152


_caches = []
REMEMBER_DEVICE = (
    "torch._inductor.runtime.hints",
    "torch._inductor.template_heuristics",
    "torch._inductor.heuristics",
    "torch._inductor.kernel",
    "torch._inductor.utils",
    "torch.utils._triton",
    "torch.cuda",
)


def _forget_device():
    if not _caches:
        kind = type(functools.cache(len))
        _caches.extend(
            each
            for each in gc.get_objects()
            if type(each) is kind and str(each.__module__).startswith(REMEMBER_DEVICE)
        )
    for cache in _caches:
        cache.cache_clear()
