"""Trains in the way named, and prints a digest of the weights and of the GPU's random state.

Sequences fit in one tile of keys, so that no backend adds gradients in an order left to chance.
"""

import hashlib
import sys
from functools import partial

import torch
import triton_flash
from torch import nn
from torch.utils.checkpoint import checkpoint

SAMPLES, LENGTH, WIDTH = 2, 32, 64


def train(model, loss_of, dtype=None, scaler=None, steps=3):
    optimizer = torch.optim.AdamW(model.cuda().train().parameters(), lr=1e-3)
    scaler = scaler or torch.amp.GradScaler("cuda", enabled=False)
    for _ in range(steps):
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = loss_of()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return list(model.parameters())


def regression(forward):
    x = torch.randn(SAMPLES, LENGTH, WIDTH, device="cuda", requires_grad=True)
    return nn.functional.mse_loss(forward(x).float(), x.detach().roll(1, 1))


def encoder():
    layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


def mixed_precision():
    model = encoder()
    # So large that the first steps overflow, and are skipped.
    scaler = torch.amp.GradScaler("cuda", 2.0**32, backoff_factor=2**-4)
    return train(model, partial(regression, model), torch.float16, scaler, steps=8)


def checkpointing():
    model = encoder()

    def forward(x):
        x = checkpoint(model.layers[0], x, use_reentrant=True)
        return checkpoint(model.layers[1], x, use_reentrant=False)

    return train(model, partial(regression, forward), torch.bfloat16)


def tensor_float():
    torch.set_float32_matmul_precision("high")
    model = nn.ModuleList([encoder(), nn.MultiheadAttention(WIDTH, 2, 0.1, batch_first=True)])
    return train(model, partial(regression, lambda x: model[1](model[0](x), x, x)[0]))


def jagged():
    model = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(x):
        offsets = torch.tensor([0, 10, 40, SAMPLES * LENGTH], device="cuda")
        q, k, v = (
            torch.nested.nested_tensor_from_jagged(each.contiguous(), offsets).transpose(1, 2)
            for each in model(x).view(-1, 3, 2, WIDTH // 2).unbind(1)
        )
        out = nn.functional.scaled_dot_product_attention(q, k, v)
        return out.transpose(1, 2).values().reshape(x.shape)

    return train(model, partial(regression, forward), torch.bfloat16)


def triton_kernel():
    model, attend = nn.Linear(WIDTH, 3 * WIDTH), triton_flash.attention()

    def forward(x):
        q, k, v = model(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        return attend(q, k, v).transpose(1, 2).flatten(2)

    return [
        weight
        for dtype in (None, torch.float16)
        for weight in train(model, partial(regression, forward), dtype)
    ]


def hugging_face():
    import transformers as hf

    sizes = {"vocab_size": 99, "hidden_size": WIDTH, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 4, "bos_token_id": 1, "eos_token_id": 2}
    llama = partial(hf.LlamaConfig, **sizes, intermediate_size=WIDTH, num_key_value_heads=2)
    causal, masked = hf.AutoModelForCausalLM, hf.AutoModelForMaskedLM
    weights = []
    for kind, config, attention, dtype, padding in [
        (causal, llama(), "sdpa", torch.bfloat16, slice(0)),
        (causal, llama(), "sdpa", torch.bfloat16, slice(9)),
        (causal, llama(), "eager", torch.bfloat16, slice(25, None)),
        (causal, hf.GPT2Config(**sizes), "sdpa", torch.bfloat16, slice(0)),
        (masked, hf.BertConfig(**sizes, intermediate_size=WIDTH), "sdpa", None, slice(25, None)),
    ]:
        model = kind.from_config(config, attn_implementation=attention)
        ids = torch.randint(3, 99, (SAMPLES, LENGTH), device="cuda")
        is_token = torch.ones_like(ids, dtype=torch.bool)
        is_token[1, padding] = False
        batch = {"attention_mask": is_token.long(), "labels": ids.masked_fill(~is_token, -100)}
        weights += train(model, partial(language_loss, model, ids, batch), dtype)
    return weights


def language_loss(model, ids, batch):
    return model(ids, **batch).loss


torch.manual_seed(0)
results = [*globals()[sys.argv[1]](), torch.cuda.get_rng_state()]
assert all(each.isfinite().all() for each in results)
print("digest", hashlib.sha256(repr([each.tolist() for each in results]).encode()).hexdigest())
