import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask

from attnscope.readers.flex.tiles import describe_compilation, describe_tile_inputs

CPU = torch.device("cpu")
TABLE = torch.randn(2, 8, 8, dtype=torch.bfloat16)
LEARNED = torch.randn(16, requires_grad=True)
IDS = torch.zeros(2, 8, dtype=torch.int64)
PAIR = {"by": "pair", "bytes": 2}
SCATTERED = {**PAIR, "isScattered": True}


@pytest.mark.parametrize(
    ("score_mod", "captured"),
    [
        (lambda s, b, h, i, j: s - LEARNED[h] * (i - j), []),
        (lambda s, b, h, i, j: s + TABLE[h, i, j], [PAIR]),
        (lambda s, b, h, i, j: s + TABLE[h][i][j], [PAIR]),
        (lambda s, b, h, i, j: s + TABLE[h, i, j] * TABLE[h, i, j], [PAIR]),
        (lambda s, b, h, i, j: s + TABLE[h, i, j] * TABLE[h, j, i], [PAIR, SCATTERED]),
        (
            lambda s, b, h, i, j: s + LEARNED[(i - j).clamp(-7, 7) + 8],
            [{"by": "pair", "bytes": 4, "learned": True, "isScattered": True}],
        ),
        (
            lambda s, b, h, i, j: s + TABLE[h, IDS[b, i], IDS[b, j]],
            [{"by": "query", "bytes": 8}, {"by": "key", "bytes": 8}, SCATTERED],
        ),
        (lambda s, b, h, i, j: s + TABLE[9, i, j], None),
    ],
)
def test_captured_tensors_are_told_by_what_indexes_them(score_mod, captured):
    assert describe_tile_inputs({"score_mod": score_mod}, CPU).get("captured") == captured


def test_the_mask_function_and_the_options_are_read():
    blocks = torch.ones(1, 1, 2, dtype=torch.int32), torch.zeros(1, 1, 2, 4, dtype=torch.int32)
    # PyTorch 2.5 takes the keys' size first.
    size = (4, 2) if torch.__version__ >= (2, 6) else (2, 4)
    mask = BlockMask.from_kv_blocks(
        *blocks, BLOCK_SIZE=size, mask_mod=lambda b, h, i, j: IDS[0, j] == 0
    )
    named = {"block_mask": mask, "kernel_options": {"BLOCK_M": 16, "odd": object()}}
    assert describe_tile_inputs(named, CPU) == {
        "options": {"BLOCK_M": 16},
        "blockSize": (4, 2),
        "captured": [{"by": "key", "bytes": 8}],
    }


def test_only_inductor_makes_triton_kernels():
    assert describe_compilation({"mode": "max-autotune"}) == {"maxAutotune": True}
    assert describe_compilation({"backend": "aot_eager"}) is None
