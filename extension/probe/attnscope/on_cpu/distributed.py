"""Runs on Gloo the process groups that ask for NCCL."""

from __future__ import annotations

import torch
import torch.distributed as dist

from attnscope.on_cpu.patching import Arguments, Note, always, replace, rewrite
from attnscope.on_cpu.requests import is_gpu


def redirect(note: Note) -> None:
    if not dist.is_available():
        return

    def on_gloo(arguments: Arguments) -> None:
        if "nccl" in str(arguments["backend"]).lower():
            note("process-group")
            arguments.update(backend="gloo", pg_options=None)
        if is_gpu(arguments.get("device_id")):
            arguments["device_id"] = None

    def without_devices(arguments: Arguments) -> None:
        for name in ("device_ids", "output_device"):
            if name in arguments:
                arguments[name] = None

    changes = {"init_process_group": on_gloo, "new_group": on_gloo, "barrier": without_devices}
    for name, change in changes.items():
        setattr(dist, name, rewrite(dist.distributed_c10d, name, change))
    rewrite(torch.nn.parallel.DistributedDataParallel, "__init__", without_devices)
    replace(dist, "is_nccl_available", note, always(True), for_libraries=dist.is_nccl_available)
