import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend

from attnscope.experiments.call.dropout import DropoutDraw

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("through_attention", [False, True])
def test_the_recovered_mask_gives_the_output_and_leaves_the_generator(dtype, through_attention):
    torch.manual_seed(0)
    shapes = {"q": (2, 4, 9, 8), "k": (2, 2, 21, 8), "v": (2, 2, 21, 8)}
    inputs = {role: torch.randn(shape).to(DEVICE, dtype) for role, shape in shapes.items()}
    draw = DropoutDraw(inputs, dtype, 0.3, causal=False)
    with torch.nn.attention.sdpa_kernel(SDPBackend.MATH):
        out = F.scaled_dot_product_attention(*inputs.values(), dropout_p=0.3, enable_gqa=True)
    state = torch.get_rng_state()

    keep = draw.from_attention(SDPBackend.MATH) if through_attention else draw.keep_mask("math")

    q, k, v = (t.float().repeat_interleave(4 // t.size(1), 1) for t in inputs.values())
    expected = ((q @ k.mT / 8**0.5).softmax(-1) * keep / 0.7) @ v
    torch.testing.assert_close(out, expected.to(dtype))
    assert torch.equal(torch.get_rng_state(), state)


def test_a_mask_too_large_to_hold_is_not_drawn():
    inputs = dict.fromkeys("qkv", torch.empty(1, 1, 1, 1).expand(1, 2, 2**14, 1))
    assert DropoutDraw(inputs, torch.float32, 0.1, causal=True).keep_mask("math") is None
