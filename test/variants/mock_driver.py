"""A driver for the real Triton, which then compiles for a GPU, checks its limit and runs nothing."""

import os
import sys
import types

REGISTERS = 96


class Driver:
    def __init__(self, capability, shared_bytes):
        from triton.backends.compiler import GPUTarget

        self._target = GPUTarget("cuda", capability, 32)
        self.utils = types.SimpleNamespace(
            get_device_properties=lambda device: {"max_shared_mem": shared_bytes},
            load_binary=self._load,
            unload_module=lambda module: None,
        )

    def _load(self, *_):
        import triton

        has_thread_limit = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 4)
        return (1, 1, REGISTERS, 0, 1024)[: 5 if has_thread_limit else 4]

    def get_current_target(self):
        return self._target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def launcher_cls(self, source, metadata):
        return lambda *args, **kwargs: None

    def get_benchmarker(self):
        def time(launch, quantiles=(0.5,), **_):
            launch()
            return [1.0] * len(quantiles)

        return time


def install(capability, shared_bytes):
    if "ATTNSCOPE_TRITON" in os.environ:
        sys.path.append(os.environ["ATTNSCOPE_TRITON"])
    from triton.runtime import driver

    driver.set_active(Driver(capability, shared_bytes))
