"""The GPU, libraries and switches that decide which backend a call gets, and how it rounds."""

from __future__ import annotations

import sys

import torch

from attnscope.base.fields import Json, present


def describe_environment(device: torch.device) -> Json:
    """What the backends' rules depend on."""
    gpu = None
    if device.type == "cuda":
        found = torch.cuda.get_device_properties(device)
        is_amd = torch.version.hip is not None
        target = found.gcnArchName.partition(":")[0] if is_amd else f"sm_{found.major}{found.minor}"
        gpu = {"name": found.name, "target": target}
    versions = {
        key: getattr(sys.modules.get(module), "__version__", None)
        for key, module in (("flashAttn", "flash_attn"), ("xformers", "xformers"))
    }
    return present({**versions, "gpu": gpu})


def describe_switches() -> Json:
    try:
        # Otherwise float32 products may run in TensorFloat-32 or bfloat16.
        is_reduced = torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # it was set per backend, through the newer API
        is_reduced = True
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return {"deterministic": is_deterministic or None, "reducedMatmul": is_reduced}
