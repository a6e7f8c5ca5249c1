import torch
from torch.nested import as_nested_tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from parts import attend, learn, leaves

FLASH, EFFICIENT = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


def halves(**sizes):
    return [x.bfloat16() for x in leaves(**sizes)]


def nested(layout):
    items = [torch.randn(length, 2, 8, requires_grad=True) for length in (3, 5)]
    return as_nested_tensor(items, layout=layout).transpose(1, 2)


def faulty_dropout_on_cpu_flash():
    """CPU flash.* refuses: .*dropout.*Switched off: .*math"""
    with sdpa_kernel(FLASH):
        attend(*leaves(), dropout_p=0.1)  # here, verified


def faulty_wider_values():
    """CPU flash.* refuses: .*16"""
    q, k, _ = leaves()
    with sdpa_kernel(FLASH):
        attend(q, k, leaves(dim=16)[0])  # here, verified


def faulty_transposed_keys():
    """CPU flash.* refuses: .*stride"""
    q, k, v = leaves()
    with sdpa_kernel(FLASH):
        attend(q, k.mT.contiguous().mT, v)  # here, verified


def faulty_groups_that_math_refuses_too():
    """enable_gqa is off"""
    q, _, _ = leaves(heads=4)
    with sdpa_kernel(FLASH):
        attend(q, q[:, :2], q[:, :2])  # here


def faulty_backend_of_another_device():
    """sdpa_kernel allows efficient, and this device has only"""
    with sdpa_kernel(EFFICIENT):
        attend(*leaves())  # here, verified


def faulty_causal_jagged():
    """math.* refuses: .*causal"""
    x = nested(torch.jagged)
    attend(x, x, x, is_causal=True)  # here


def faulty_transposed_nested_tensor():
    """math.* refuses: .*contiguous"""
    x = nested(torch.strided)
    attend(x, x, x)  # here


def jagged_keys():
    fused = torch.randn(8, 3, 2, 8, requires_grad=True)
    return torch.nested.nested_tensor_from_jagged(fused[:, 1], torch.tensor([0, 3, 8]))


def faulty_jagged_slice_of_a_fused_projection():
    """math.* refuses: .*contiguous"""
    x = jagged_keys().transpose(1, 2)
    attend(x, x, x)  # here


def faulty_float32_on_a_gpu():
    """predicted, not run: on A100 .*float32"""
    with sdpa_kernel(FLASH):
        learn(attend(*leaves()))  # here


def healthy_flash_alone():
    with sdpa_kernel(FLASH):
        learn(attend(*halves(), is_causal=True))


def healthy_math_to_fall_back_on():
    with sdpa_kernel([FLASH, SDPBackend.MATH]):
        learn(attend(*leaves(), torch.zeros(12, 12, requires_grad=True)))


def healthy_refusal_that_is_caught():
    try:
        with sdpa_kernel(FLASH):
            attend(*leaves(), dropout_p=0.1)
    except RuntimeError:
        learn(attend(*leaves()))


def healthy_nested_tensor_made_contiguous():
    x = nested(torch.strided).contiguous()
    learn(torch.cat(attend(x, x, x).unbind(), 1))


def healthy_jagged_slice_made_contiguous():
    x = jagged_keys().contiguous().transpose(1, 2)
    learn(attend(x, x, x).values())
