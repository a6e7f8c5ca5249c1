"""Compiles the text of one template kernel, with other tiles if asked, and reads its needs."""

import contextlib
import importlib
import os
import re
import subprocess
import tempfile
from unittest import mock

import triton
from triton._C import libtriton

import kernel_source


class _Allocated(BaseException):
    """Not an Exception, which Triton would report as a failed stage."""


def with_tiles(source, tiles):
    for name, value in tiles.items():
        is_side = name.startswith("BLOCK")
        pattern = rf"(\b{name} : tl\.constexpr = )\d+" if is_side else rf"(\b{name}=)\d+"
        source, count = re.subn(pattern, rf"\g<1>{value}", source)
        assert count, f"The kernel does not set {name}."
    return source


def allocated_module(src, target, options):
    """Stops once memory is laid out. What follows takes most of the time and moves nothing."""
    vendor = "amd" if target.backend == "hip" else "nvidia"
    backend = type(triton.compiler.compiler.make_backend(target))
    add_stages = backend.add_stages

    def stop(manager, *_):
        raise _Allocated(manager)

    def add_stopping_stages(self, stages, *arguments):
        add_stages(self, stages, *arguments)
        to_llvm = stages["llir"]

        def allocate(module, metadata):
            try:
                to_llvm(module, metadata)
            except _Allocated as stopped:
                (manager,) = stopped.args
                try:
                    manager.run(module, "allocate")
                except TypeError:  # Before Triton 3.6 a run had no name.
                    manager.run(module)
            raise _Allocated(module, module.context)

        stages["llir"] = allocate

    with contextlib.ExitStack() as stack:
        passes = getattr(libtriton, vendor).passes.ttgpuir
        for first_unneeded in ["add_membar", "add_to_llvmir"]:
            stack.enter_context(mock.patch.object(passes, first_unneeded, stop, create=True))
        stack.enter_context(mock.patch.object(backend, "add_stages", add_stopping_stages))
        try:
            triton.compile(src, target=target, options=options)
        except _Allocated as stopped:
            return stopped.args
    raise AssertionError("Triton did not reach its conversion to LLVM.")


def registers_of(cubin):
    nvidia = importlib.import_module("triton.backends.nvidia.compiler")
    tool = os.path.join(os.path.dirname(nvidia.__file__), "bin", "cuobjdump")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([tool, "--dump-resource-usage", file.name], text=True)
    return int(re.search(r"REG:(\d+)", usage)[1])


def measure(source, is_full=False, ir_file=None):
    """A full compile also gives the registers. `ir_file` gets the IR with each buffer's offset."""
    src, target, options = kernel_source.compile_arguments(source)
    if is_full:
        kernel = triton.compile(src, target=target, options=options)
        return {
            "bytes": kernel.metadata.shared,
            "columns": getattr(kernel.metadata, "tmem_size", None),
            "registers": registers_of(kernel.asm["cubin"]) if "cubin" in kernel.asm else None,
        }
    module, _context = allocated_module(src, target, options)
    if ir_file:
        with open(ir_file, "w") as file:
            file.write(str(module))
    shared = module.get_int_attr("ttg.shared")
    return {
        "bytes": module.get_int_attr("triton_gpu.shared") if shared is None else shared,
        "columns": module.get_int_attr("ttg.tensor_memory_size"),
    }
