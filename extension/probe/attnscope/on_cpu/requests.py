"""Recognises a request for a GPU among a call's arguments. Dynamo traces this, so it is plain."""

from __future__ import annotations

from typing import Any

import torch

from attnscope.torch_api import internals

Call = tuple[tuple[Any, ...], dict[str, Any]]

# Methods that are replaced by `Tensor.cpu`.
MOVES = ("cuda", "pin_memory")


def is_gpu(device: object) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    if isinstance(device, str):
        return device == "cuda" or device.startswith("cuda:")
    return isinstance(device, int) and not isinstance(device, bool)


def for_cpu(name: str, args: tuple[Any, ...], named: dict[str, Any]) -> Call | None:
    """The arguments that keep the call on the CPU, or None if it stays there as it is."""
    if name in MOVES:
        return args[:1], {key: value for key, value in named.items() if key == "memory_format"}
    if name == internals.PARSE_TO and args and is_gpu(args[0]):  # from `Module.to`
        return ("cpu", *args[1:]), named
    if name == "to" and len(args) > 1 and is_gpu(args[1]):
        return (args[0], "cpu", *args[2:]), named
    if name == "type" and len(args) > 1 and isinstance(args[1], str) and ".cuda." in args[1]:
        return (args[0], args[1].replace(".cuda.", "."), *args[2:]), named
    if is_gpu(named.get("device")):
        return args, {**named, "device": "cpu"}
    if named.get("pin_memory"):
        return args, {**named, "pin_memory": False}
    return None
