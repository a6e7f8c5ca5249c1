from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from parts import attend, learn, leaves


def inputs():
    return [x.detach().bfloat16() for x in leaves(128, samples=1, heads=1, dim=64)]


def causal(size):
    return create_block_mask(lambda b, h, i, j: i >= j, 1, 1, 128, 128, "cpu", BLOCK_SIZE=size)


def faulty_tile_that_is_no_power_of_two():
    """on A100, forward gets no usable kernel. BLOCK_M=48 must be a power of two"""
    flex_attention(*inputs(), kernel_options={"BLOCK_M": 48})  # here


def faulty_tile_larger_than_the_masks_block():
    """forward gets no usable kernel.*32"""
    flex_attention(*inputs(), block_mask=causal(32), kernel_options={"BLOCK_M": 64})  # here


def healthy_small_blocks_with_tiles_to_match():
    flex_attention(*inputs(), block_mask=causal(32), kernel_options={"BLOCK_M": 32, "BLOCK_N": 32})


def unexplained_no_choice_for_another_operator():
    learn(attend(*leaves()))
    raise RuntimeError("LoweringException: NoValidChoicesError: \n  target: aten.mm.default")
