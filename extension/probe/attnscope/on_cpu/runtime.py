"""Answers what a script asks `torch.cuda` and `torch.accelerator` about its GPU."""

from __future__ import annotations

import os
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import torch

from attnscope.base.patching import Function
from attnscope.on_cpu.patching import Note, always, replace
from attnscope.on_cpu.requests import is_gpu

_MEMORY = 16 * 2**30
_DO_NOTHING = (
    *("init", "synchronize", "empty_cache", "ipc_collect", "set_sync_debug_mode"),
    *("reset_peak_memory_stats", "reset_accumulated_memory_stats", "reset_max_memory_allocated"),
    *("reset_max_memory_cached", "set_per_process_memory_fraction"),
)
_ANSWER_ZERO = (
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("memory_cached", "max_memory_cached", "utilization"),
)


def stub(note: Note) -> None:
    answers = {**_idle_answers(), **_selection_answers(), **_random_answers()}
    count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    # Inductor detects that there is no GPU when these raise.
    for name, answer in _card_answers().items():
        replace(torch.cuda, name, note, answer, for_libraries=getattr(torch.cuda, name, None))
    accelerator = getattr(torch, "accelerator", None)
    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory, accelerator):
        for name, answer in answers.items():
            replace(module, name, note, answer)
    for module in (torch.cuda, accelerator):
        # The script must take its GPU branch, but PyTorch must not load the driver.
        replace(module, "is_available", note, always(True), for_libraries=always(False))
        replace(module, "device_count", note, always(count), for_libraries=always(0))
        cuda = torch.device("cuda")
        replace(module, "current_accelerator", note, always(cuda), for_libraries=always(None))
    for name in ("range_push", "range_pop", "mark"):
        replace(torch.cuda.nvtx, name, note, always(0))
    _redirect_generators(note)


def _idle_answers() -> dict[str, Function]:
    return {
        **dict.fromkeys(_DO_NOTHING, always(None)),
        **dict.fromkeys(_ANSWER_ZERO, always(0)),
        "memory_stats": lambda *_, **__: defaultdict(int),
        "memory_summary": always(""),
        "mem_get_info": always((_MEMORY, _MEMORY)),
        "is_current_stream_capturing": always(False),
    }


def _card_answers() -> dict[str, Function]:
    major, minor = map(int, (os.environ.get("ATTNSCOPE_CAPABILITY") or "8.0").split("."))
    name = f"CPU in place of sm_{major}{minor}"
    properties = SimpleNamespace(
        name=name, major=major, minor=minor, total_memory=_MEMORY, multi_processor_count=1
    )
    return {
        "get_device_capability": always((major, minor)),
        "get_device_name": always(name),
        "get_device_properties": always(properties),
        "is_bf16_supported": lambda including_emulation=True: including_emulation or major >= 8,
        "is_tf32_supported": always(major >= 8),
    }


def _selection_answers() -> dict[str, Function]:
    selected = 0

    def select(device: int | str | torch.device) -> None:
        nonlocal selected
        index = device if isinstance(device, int) else torch.device(device).index
        selected = selected if index is None or index < 0 else index

    return {
        **dict.fromkeys(("set_device", "set_device_index"), select),
        **dict.fromkeys(("current_device", "current_device_index"), lambda: selected),
    }


def _random_answers() -> dict[str, Function]:
    """The CPU's generator is used in place of the GPU's."""
    generator = torch.default_generator

    def manual_seed(seed: int) -> None:
        generator.manual_seed(int(seed))

    def set_state(new_state: torch.Tensor, device: object = None) -> None:
        # A state that a real GPU saved is of another algorithm.
        if new_state.shape == generator.get_state().shape:
            generator.set_state(new_state)

    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), manual_seed),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": set_state,
        "set_rng_state_all": lambda new_states: set_state(new_states[0]) if new_states else None,
    }


def _redirect_generators(note: Note) -> None:
    """`torch.Generator` is a C class and cannot be patched, so a subclass replaces it."""
    real = torch.Generator

    class Redirecting(type(real)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            if not is_gpu(device):
                return real(device)
            note("device")
            return real()

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    torch.Generator = Redirecting("Generator", (real,), {"__module__": "torch"})  # type: ignore
