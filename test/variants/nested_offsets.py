import torch
from torch.nested import as_nested_tensor, nested_tensor_from_jagged
from torch.nn.functional import pad

import flash_attn
from parts import attend, learn

LENGTHS = [3, 6, 4, 5]


def items(dim=8):
    return [torch.randn(2, length, dim, requires_grad=True) for length in LENGTHS]


def tokens(rows=18):
    return [torch.randn(rows, 2, 8, requires_grad=True) for _ in range(3)]


def learn_items(out):
    learn(torch.cat(out.unbind(), -2))


def attend_jagged(x):
    x = x.transpose(1, 2)
    learn_items(attend(x, x, x))


def assert_dense_gradients(nested, dense, leaves):
    """`nested` and `dense` each hold q, k and v."""
    outs = [attend(*nested).unbind(), [attend(*item) for item in zip(*dense)]]
    losses = [sum(each.sin().sum() for each in out) for out in outs]
    ours, right = (torch.autograd.grad(each, leaves, retain_graph=True) for each in losses)
    torch.testing.assert_close(ours, right)


def varlen_kernel(allocate=torch.empty_like):
    class Varlen(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, cu_seqlens, max_seqlen):
            bounds = list(map(int, cu_seqlens))
            ctx.spans = [slice(a, min(b, a + max_seqlen)) for a, b in zip(bounds, bounds[1:])]
            ctx.save_for_backward(q, k, v)
            out = torch.zeros_like(q)
            for span in ctx.spans:
                out[span] = item_attention(q[span], k[span], v[span])
            return out

        @staticmethod
        def backward(ctx, grad):
            gradients = [allocate(each) for each in ctx.saved_tensors]
            for span in ctx.spans:
                _, pull = torch.func.vjp(item_attention, *(t[span] for t in ctx.saved_tensors))
                for whole, part in zip(gradients, pull(grad[span])):
                    whole[span] = part
            return *gradients, None, None

    return Varlen.apply


def item_attention(q, k, v):
    return flash_attn.attention(q, k, v)


def offsets(lengths=LENGTHS):
    return pad(torch.tensor(lengths).cumsum(0), (1, 0)).int()


def faulty_narrow_from_the_start():
    """elements 144 to 287 of 288. narrow kept 2 of 4 items.*no derivative either"""
    x = as_nested_tensor(items())
    x = x.narrow(0, 0, 2)  # here, verified
    x = x.clone()
    attend(x, x, x)


def faulty_narrow_from_the_middle():
    """no item holds elements 0 to 47 of 288 \\(and 1 more"""
    x = as_nested_tensor(items()).narrow(0, 1, 2)  # here, verified
    attend(x, x, x)


def faulty_narrow_of_every_item():
    """no-derivative: q comes from narrow of a strided nested tensor"""

    def take():
        return as_nested_tensor(items()).narrow(0, 0, 4)  # here, verified

    learn_items(attend(take(), take(), take()))


def faulty_narrow_then_unbind():
    """no-derivative: narrow"""
    x = as_nested_tensor(items()).narrow(0, 1, 2)  # here, verified
    x = as_nested_tensor(list(x.unbind()))
    learn_items(attend(x, x, x))


def faulty_chunks_of_a_fused_projection():
    """no-derivative: chunk"""
    q, k, v = as_nested_tensor(items(24)).chunk(3, -1)  # here
    learn_items(attend(q.contiguous(), k.contiguous(), v.contiguous()))


def faulty_slice_of_a_dense_tensor():
    """begins at element 80 of its storage, and the nested one at element 0"""
    x = as_nested_tensor(torch.randn(4, 5, 2, 8)[1:3])  # here
    x = x.transpose(1, 2).contiguous()
    attend(x, x, x)


def faulty_jagged_with_a_tail():
    """no item holds rows 13 to 17 of 18"""
    x = nested_tensor_from_jagged(tokens()[0], offsets(LENGTHS[:3]))  # here, verified
    attend_jagged(x)


def faulty_jagged_past_the_end():
    """item 3 reaches rows 16 to 17, outside a buffer of 16"""
    attend_jagged(nested_tensor_from_jagged(tokens(16)[0], offsets()))  # here


def faulty_jagged_from_lengths():
    """the offsets fall from 6 to 4 at item 2"""
    attend_jagged(nested_tensor_from_jagged(tokens()[0], torch.tensor([0, *LENGTHS])))  # here


def faulty_jagged_items_overlap():
    """items 0 and 1 both hold rows 9 to 10"""
    starts, lengths = torch.tensor([0, 9, 18]), torch.tensor([11, 9])
    attend_jagged(nested_tensor_from_jagged(tokens()[0], starts, lengths))  # here, verified


def faulty_jagged_with_an_old_max_seqlen():
    """math backend ignores max_seqlen.*item 1 has 6 rows, but max_seqlen is 5"""
    attend_jagged(nested_tensor_from_jagged(tokens()[0], offsets(), max_seqlen=5))  # here


def faulty_tail_never_written():
    """no item holds rows 18 to 23 of 24. The kernel never writes"""
    kernel = varlen_kernel()
    for lengths in ([12, 12], [20, 4], [1, 23], LENGTHS):
        cu_seqlens = torch.tensor([0, *lengths]).cumsum(0)  # here, verified
        learn(kernel(*tokens(24), cu_seqlens.int(), 24)[: sum(lengths)])


def faulty_offsets_without_a_zero():
    """no item holds rows 0 to 2 of 18.*the loss depends on their output"""
    cu_seqlens = torch.tensor(LENGTHS).cumsum(0)  # here, verified
    learn(varlen_kernel(torch.zeros_like)(*tokens(), cu_seqlens, 18))


def faulty_lengths_for_offsets():
    """the offsets fall from 6 to 4"""
    cu_seqlens = torch.tensor([0, *LENGTHS])  # here
    learn(varlen_kernel(torch.zeros_like)(*tokens(), cu_seqlens, 18))


def faulty_offsets_from_before_truncation():
    """item 3 reaches rows 16 to 17"""
    learn(varlen_kernel()(*tokens(16), [0, 3, 9, 13, 18], 18))  # here


def faulty_max_seqlen_of_another_batch():
    """item 1 has 6 rows, but max_seqlen is 4 \\(and 1 more like it\\). The kernel leaves"""
    learn(varlen_kernel(torch.zeros_like)(*tokens(), offsets(), 4))  # here, verified


def faulty_max_seqlen_as_a_tensor():
    """max_seqlen is 4"""
    kernel = varlen_kernel(torch.zeros_like)
    learn(kernel(*tokens(), offsets(), torch.tensor(4)))  # here, verified


def faulty_keys_of_other_items():
    """q has 4 items and k has 2"""
    q, k = (
        nested_tensor_from_jagged(tokens()[0], offsets(each)).transpose(1, 2)
        for each in (LENGTHS, [9, 9])
    )
    attend(q, k, k)  # here


def faulty_flash_attn_past_the_end():
    """outside a buffer of 16. The kernel raises"""
    qkv = torch.stack(tokens(16), 1)
    cu_seqlens = torch.tensor([0, 3, 9, 18], dtype=torch.int32)  # here
    flash_attn.FlashAttnVarlenQKVPackedFunc.apply(qkv, cu_seqlens, 9, 0.0, None, False)


def healthy_slice_of_a_list():
    dense = [items()[1:3] for _ in range(3)]
    nested = [as_nested_tensor(each) for each in dense]
    assert_dense_gradients(nested, dense, [leaf for each in dense for leaf in each])


def healthy_slice_of_unbound_items():
    dense = [items() for _ in range(3)]
    nested = [as_nested_tensor(list(as_nested_tensor(each).unbind())[1:3]) for each in dense]
    kept = [each[1:3] for each in dense]
    assert_dense_gradients(nested, kept, [leaf for each in kept for leaf in each])


def healthy_items_split_while_dense():
    fused = items(24)
    dense = list(zip(*(item.chunk(3, -1) for item in fused)))
    assert_dense_gradients([as_nested_tensor(list(each)) for each in dense], dense, fused)


def healthy_list_of_a_dense_slice():
    whole = [torch.randn(4, 2, 5, 8, requires_grad=True) for _ in range(3)]
    dense = [each[1:3] for each in whole]
    assert_dense_gradients([as_nested_tensor(list(each)) for each in dense], dense, whole)


def healthy_jagged_from_a_list():
    dense = [items() for _ in range(3)]
    rows_first = [[item.transpose(0, 1) for item in each] for each in dense]
    nested = [as_nested_tensor(each, layout=torch.jagged).transpose(1, 2) for each in rows_first]
    assert_dense_gradients(nested, dense, [leaf for each in dense for leaf in each])


def healthy_jagged_with_its_tail_cut_off():
    values, bounds = tokens(24), offsets()
    nested = [nested_tensor_from_jagged(x[: bounds[-1]], bounds).transpose(1, 2) for x in values]
    dense = [x[:18].transpose(0, 1).split(LENGTHS, 1) for x in values]
    assert_dense_gradients(nested, dense, values)


def healthy_jagged_with_an_empty_item():
    attend_jagged(nested_tensor_from_jagged(tokens()[0], offsets([9, 0, 9])))


def healthy_padding_that_the_kernel_zeroes():
    learn(varlen_kernel(torch.zeros_like)(*tokens(24), offsets(), 6)[:18])


def healthy_padding_as_an_item():
    learn(varlen_kernel()(*tokens(24), offsets([*LENGTHS, 6]), 64)[:18])


def healthy_offsets_that_are_not_of_items():
    class Dilated(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, offsets):
            return flash_attn.run(ctx, item_attention, q, k, v)

        backward = flash_attn.Base.backward

    learn(Dilated.apply(*tokens(), [0, 1, 4, 64]))


def healthy_ends_under_the_name_of_offsets():
    class ByEnds(flash_attn.Base):
        @staticmethod
        def forward(ctx, q, k, v, cu_seqlens, max_seqlen):
            def compute(*inputs):
                parts = (x.tensor_split(cu_seqlens[:-1].tolist()) for x in inputs)
                return torch.cat(list(map(item_attention, *parts)))

            return flash_attn.run(ctx, compute, q, k, v)

    learn(ByEnds.apply(*tokens(), offsets()[1:], 0))


def healthy_padding_does_not_repeat_backward():
    allocations = []
    kernel = varlen_kernel(lambda like: allocations.append(like) or torch.zeros_like(like))
    learn(kernel(*tokens(24), offsets(), 6)[:18])
    assert len(allocations) == 3
