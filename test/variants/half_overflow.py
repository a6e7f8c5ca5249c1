import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernels import kernel
from parts import attend, future, learn, leaves


def faulty_einsum_in_half():
    """before it is scaled"""
    q, k, v = (x.half() for x in leaves(size=120))
    scores = torch.einsum("bhid,bhjd->bhij", q, k)  # here, verified
    learn((scores.float() / 8).softmax(-1).half() @ v)


def faulty_multihead_under_autocast():
    """float16 ends at 65504"""
    x = torch.randn(9, 2, 16) * 900
    with torch.autocast("cpu", torch.float16):
        learn(nn.MultiheadAttention(16, 2)(x, x, x)[0])  # here, verified


def faulty_fill_too_large():
    """the value that masks them"""
    q, k, v = (x.half() for x in leaves())
    learn((q @ k.mT).masked_fill(future(), -1e9).softmax(-1) @ v)  # here


def faulty_kernel():
    """float16 ends at 65504"""
    learn(kernel().apply(*(x.half() for x in leaves(size=120))))  # here, verified


def faulty_math_backend_kept_in_half():
    """float16 ends at 65504"""
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with sdpa_kernel(SDPBackend.MATH):
        learn(attend(*(x.half() for x in leaves(size=200))))  # here, verified


def healthy_scaled_first():
    q, k, v = (x.half() for x in leaves(size=60))
    learn(((q.float() / 8) @ k.float().mT).softmax(-1).half() @ v / 1e4)


def healthy_scaler_finding_its_level():
    layer, scaler = nn.MultiheadAttention(16, 2), torch.amp.GradScaler("cpu", 2.0**22)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    for x in torch.randn(14, 9, 2, 16):
        with torch.autocast("cpu", torch.float16):
            loss = layer(x, x, x)[0].float().square().mean() * 40
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
