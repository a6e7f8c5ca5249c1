"""Seeded views and nested tensors, with what PyTorch itself says of each, as JSON."""

import json
import random
import warnings

import torch

warnings.simplefilter("ignore")
draw = random.Random(5)


def step(tensor):
    axis, other = draw.randrange(tensor.dim()), draw.randrange(tensor.dim())
    size = tensor.size(axis)
    start = draw.randrange(size)
    steps = [
        lambda: tensor.transpose(axis, other),
        lambda: tensor.narrow(axis, start, draw.randint(1, size - start)),
        lambda: tensor[(slice(None),) * axis + (slice(None, None, draw.randint(2, 3)),)],
        lambda: tensor.unsqueeze(axis).expand(*tensor.shape[:axis], 2, *tensor.shape[axis:]),
        lambda: tensor.unfold(axis, draw.randint(1, size), draw.randint(1, 3)),
        lambda: tensor.as_strided(tensor.shape, [draw.randint(0, n) for n in tensor.stride()]),
    ]
    return draw.choice(steps[:3] if tensor.dim() > 4 else steps)()


def view():
    shape = [draw.randint(1, 6) for _ in range(draw.randint(1, 4))]
    dtype = draw.choice([torch.float32, torch.float64, torch.float16, torch.bool])
    # Each element holds its own address.
    tensor = torch.arange(torch.Size(shape).numel()).view(shape)
    for _ in range(draw.randint(0, 3)):
        tensor = step(tensor)
    typed = torch.zeros(shape, dtype=dtype).as_strided(
        tensor.shape, tensor.stride(), tensor.storage_offset()
    )
    compact = tensor[tuple(slice(None) if n else slice(1) for n in tensor.stride())]
    width = tensor.size(-1)
    rows = compact.expand(*compact.shape[:-1], width)
    wider = torch.nn.functional.pad(rows, (0, -width % 8)).contiguous()
    return {
        "dtype": str(dtype).removeprefix("torch."),
        "shape": tensor.shape,
        "strides": tensor.stride(),
        "storageOffset": tensor.storage_offset(),
        "storageSize": torch.Size(shape).numel(),
        "addresses": tensor.flatten().tolist(),
        "isContiguous": tensor.is_contiguous(),
        "contiguousStrides": torch.empty(tensor.shape).stride(),
        "paddedStrides": wider[..., :width].expand(tensor.shape).stride(),
        "overlaps": compact.unique().numel() < compact.numel(),
        "stepBytes": [
            typed.narrow(axis, 1, 1).data_ptr() - typed.data_ptr() if size > 1 else 0
            for axis, size in enumerate(tensor.shape)
        ],
    }


def jagged():
    rows, count = draw.randint(1, 20), draw.randint(1, 5)
    starts = sorted(draw.randrange(rows) for _ in range(count))
    if draw.random() < 0.3:
        starts[0] = 0
        sizes = [end - start for start, end in zip(starts, [*starts[1:], rows])]
    else:
        # PyTorch refuses items that add up to more than the buffer.
        sizes = [draw.randint(0, min(rows - start, rows // count)) for start in starts]
    nested = torch.nested.nested_tensor_from_jagged(
        torch.arange(rows)[:, None].float(), torch.tensor([*starts, rows]), torch.tensor(sizes)
    )
    holders = torch.cat(nested.unbind()).long().flatten().bincount(minlength=rows)
    return {"bufferSize": rows, "starts": starts, "sizes": sizes, "holders": holders.tolist()}


views = [view() for _ in range(1500)]
print(json.dumps({"views": views, "jagged": [jagged() for _ in range(300)]}))
