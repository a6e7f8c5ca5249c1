"""A second device that, like Apple's MPS, has no float64 and draws its own random numbers.

Its memory is the CPU's. An operation that mixes it with the CPU raises, as on any real device.
"""

import types
from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "singles"
CPU = torch.device("cpu")
ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
aten = torch.ops.aten
generator = torch.Generator()
kept = []


def alias(empty, tensor):
    storage = tensor.untyped_storage()
    shared = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), empty.device, storage.nbytes()
    )
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    aten.set_.source_Storage_storage_offset.redispatch(ON_CPU, empty, shared, *geometry)
    return empty


def is_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def to_cpu(value):
    if isinstance(value, torch.device):
        return CPU
    if not is_here(value):
        return value
    empty = torch.empty(0, dtype=value.dtype, device=CPU)
    return alias(empty, value) if value.numel() else empty.view(value.shape)


def to_device(value):
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.float64:
        raise TypeError("This device does not support float64.")
    kept.append(value)
    return alias(torch._C._acc.create_empty_tensor((0,), value.dtype), value)


@contextmanager
def own_numbers():
    of_cpu = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(of_cpu)


def fallback(op, *args, **kwargs):
    if op.is_view:
        return op.redispatch(ON_CPU, *args, **kwargs)
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    may_mix = "copy" in op.name() or "index" in op.name()
    if not may_mix and any(each.dim() and not is_here(each) for each in tensors):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device.")
    if op is aten._copy_from.default:
        to_cpu(args[1]).copy_(to_cpu(args[0]))
        return args[1]
    # A Python number that was wrapped as a tensor arrives unwrapped.
    args = [
        torch.tensor(value) if str(each.type) == "Tensor" and not torch.is_tensor(value) else value
        for each, value in zip(op._schema.arguments, args)
    ]
    given, named = tree_map(to_cpu, (args, kwargs))
    with own_numbers():
        result = op(*given, **named)
    pairs = list(zip(tree_leaves((given, named)), tree_leaves((args, kwargs))))
    for ours, theirs in pairs:
        if is_here(theirs) and ours.shape != theirs.shape:  # it was resized
            alias(theirs, to_device(ours))
    same = {id(ours): theirs for ours, theirs in pairs}
    return tree_map(lambda each: same[id(each)] if id(each) in same else to_device(each), result)


def install():
    module = types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 1,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=generator.manual_seed,
        get_rng_state=lambda device=None: generator.get_state(),
        set_rng_state=lambda state, device=None: generator.set_state(state),
        get_amp_supported_dtype=lambda: [torch.float16],
    )
    _setup_privateuseone_for_python_backend(NAME, module)
    kept.append(torch.library.Library("_", "IMPL"))
    kept[-1].fallback(fallback, "PrivateUse1")
    return torch.device(NAME, 0)
