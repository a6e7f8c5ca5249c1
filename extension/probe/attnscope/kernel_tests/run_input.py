"""Runs the kernel forward and backward on one input, and stores what went in and came out."""

from __future__ import annotations

import dis
import math
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from attnscope.base.fields import Json, present
from attnscope.base.locations import describe_line, is_user_frame
from attnscope.capture.tensor_file import TensorFile
from attnscope.kernel_tests.memory import Memory
from attnscope.kernel_tests.triton_launches import TritonLaunches

# The variables of an input's source, and their roles in a capture.
_INPUTS = {"q": "q", "k": "k", "v": "v", "grad_out": "gradOut", "added": "mask"}
_GRADIENTS = {"q": "dq", "k": "dk", "v": "dv", "bias": "dbias"}


class InputRunner:
    def __init__(self, names: Json, kernel_file: Path, triton: TritonLaunches) -> None:
        self._names, self._kernel_file, self._triton = names, str(kernel_file), triton

    def run(self, request: Json) -> Json:
        around, empty = (
            0.0 if request.get("zeroes") == n else math.nan for n in ("around", "empty")
        )
        memory = Memory(self._names["device"], around, empty)
        self._triton.start_over(request["configuration"], memory.buffers, around)
        scope = {**self._names, "torch": torch, "math": math, "memory": memory}
        exec(request["source"], scope)
        tensors = {role: _dense(scope[name]) for name, role in _INPUTS.items() if name in scope}
        reply: Json = {"outside": []}
        results: dict[str, Tensor] = {}
        began = time.perf_counter()
        tracing = (
            self._noting_first_write(memory, reply) if request.get("traces") else nullcontext()
        )
        with memory.filling_empty_tensors(), tracing:
            self._forward_and_backward(request["call"], scope, results, reply)
        reply["seconds"] = time.perf_counter() - began
        reply["changed"] = _changed_inputs(memory, scope)
        reply["origins"] = {role: self._origin_of(each, memory) for role, each in results.items()}
        reply["unwritten"] = [
            describe_line(line)
            for tensor, line in (memory.allocations if request.get("traces") else [])
            if tensor.isnan().any()
        ]
        tensors.update({role: _dense(each) for role, each in results.items()})
        stored = TensorFile(tensors).write(Path(request["file"]))
        reply["tensors"] = {
            role: {"dtype": str(each.dtype)[6:], "shape": list(each.shape), **stored[role]}
            for role, each in tensors.items()
        }
        if self._triton.is_used:
            reply["triton"] = {
                "isInterpreted": self._triton.is_interpreted,
                "configurations": self._triton.configurations,
                "constants": self._triton.constants,
            }
        return reply

    def _forward_and_backward(
        self, call: str, scope: Json, results: dict[str, Tensor], reply: Json
    ) -> None:
        phase = "forward"
        try:
            with torch.set_grad_enabled("grad_out" in scope):
                returned = eval(call, scope)
            out = returned[0] if isinstance(returned, (tuple, list)) and returned else returned
            if not (isinstance(out, Tensor) and out.is_floating_point() and out.numel()):
                raise TypeError(f"it returned {type(out).__name__}, not attention's output")
            results["out"] = _after_kernels(out)
            self._note_accesses(phase, reply)
            if "grad_out" not in scope or out.shape != scope["grad_out"].shape:
                return
            phase = "backward"
            if not out.requires_grad:
                raise NotImplementedError("its output has no grad_fn")
            names = [name for name in _GRADIENTS if name in scope and scope[name].requires_grad]
            inputs = [scope[name] for name in names]
            gradients = torch.autograd.grad(out, inputs, scope["grad_out"], allow_unused=True)
            for name, tensor, gradient in zip(names, inputs, gradients):
                if gradient is not None or name != "bias":  # many kernels take a fixed bias
                    given = torch.zeros_like(tensor) if gradient is None else gradient
                    results[_GRADIENTS[name]] = _after_kernels(given)
            self._note_accesses(phase, reply)
        except (Exception, SystemExit) as error:
            reply["raised"] = {"phase": phase, **describe_error(error, self._kernel_file)}

    def _note_accesses(self, phase: str, reply: Json) -> None:
        reply["outside"] += [
            {
                "phase": phase,
                "operation": each.operation,
                "pointer": each.pointer,
                "location": describe_line((each.file, each.line)),
            }
            for each in self._triton.outside
        ]
        self._triton.outside.clear()

    def _origin_of(self, result: Tensor, memory: Memory) -> Json:
        address = result.untyped_storage().data_ptr()
        lines = (at for t, at in memory.allocations if t.untyped_storage().data_ptr() == address)
        return present(
            {
                "allocated": describe_line(next(lines, None)),
                "stored": describe_line(self._triton.stores.get(address)),
            }
        )

    @contextmanager
    def _noting_first_write(self, memory: Memory, reply: Json) -> Iterator[None]:
        """Finds the line after which an input's buffer first differs."""
        last: list[tuple[str, int]] = []

        def trace(frame: FrameType, event: str, _: object) -> Any:
            if "writtenAt" in reply or not _is_kernel_frame(frame, self._kernel_file):
                return None
            if last and not all(each.is_unchanged() for each in memory.buffers):
                reply["writtenAt"] = describe_line(last[0])
            if event == "line":
                last[:] = [(frame.f_code.co_filename, frame.f_lineno)]
            return trace

        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(None)


def describe_error(error: BaseException, kernel_file: str) -> Json:
    while type(error).__name__ == "InterpreterError" and error.__cause__:
        error = error.__cause__
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(f.f_code.co_filename, at) for f, at in frames if _is_kernel_frame(f, kernel_file)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        own.append((error.filename, error.lineno))
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    operation = last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return present(
        {
            "type": type(error).__name__,
            "message": str(error).strip()[:600],
            "location": describe_line(own[-1] if own else None),
            "isStatement": operation == "RAISE_VARARGS",
            "missingModule": getattr(error, "name", None)
            if type(error) is ModuleNotFoundError
            else None,
        }
    )


def _is_kernel_frame(frame: FrameType, kernel_file: str) -> bool:
    return frame.f_code.co_filename == kernel_file or is_user_frame(frame)


def _dense(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def _after_kernels(tensor: Tensor) -> Tensor:
    """CUDA reports a kernel's fault only when the host waits for it."""
    if tensor.device.type == "cuda":
        torch.cuda.synchronize()
    return tensor


def _changed_inputs(memory: Memory, scope: Json) -> list[Json]:
    return [
        {
            "name": next(name for name, value in scope.items() if value is buffer.view),
            "isInside": bool((buffer.changed_cells() & buffer.is_own).any()),
        }
        for buffer in memory.buffers
        if not buffer.is_unchanged()
    ]
