"""Small models of many families, each trained and then used to generate. All are healthy."""

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

PAD, WORDS = 0, 64
FAMILIES = [
    *("llama", "gpt2", "mistral", "qwen3", "gemma2", "phi3", "olmo2", "gpt_neox", "opt", "bloom"),
    *("mpt", "falcon", "mixtral", "qwen3_moe", "gpt_oss", "starcoder2", "cohere", "granite"),
    "xglm",
]
SIZES = {
    **dict.fromkeys(["hidden_size", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["intermediate_size", "ffn_dim", "moe_intermediate_size"], 48),
    **dict.fromkeys(["num_experts", "num_local_experts", "num_attention_heads"], 4),
    **dict.fromkeys(["num_experts_per_tok", "num_hidden_layers", "num_key_value_heads"], 2),
    "vocab_size": WORDS,
    "max_position_embeddings": 2048,
    "sliding_window": 8,
    "head_dim": 8,
    "pad_token_id": PAD,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

transformers.logging.set_verbosity_error()


def config_of(family, **more):
    default = AutoConfig.for_model(family)
    names = {*vars(default), *default.attribute_map, "pad_token_id"}
    sizes = {name: size for name, size in SIZES.items() if name in names}
    if getattr(default, "sliding_window", None) is None:
        sizes.pop("sliding_window", None)
    return AutoConfig.for_model(family, **{**sizes, **more})


def padded(lengths=(14, 9, 11), side="right"):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask if side == "right" else mask.flip(1)
    return {"input_ids": torch.randint(3, WORDS, mask.shape) * mask, "attention_mask": mask}


def labelled(batch):
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["input_ids"] == PAD, -100)}


def packed(lengths=(5, 7, 4)):
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    ids = torch.randint(3, WORDS, positions.shape)
    labels = ids.masked_fill(positions == 0, -100)
    return {"input_ids": ids, "position_ids": positions, "labels": labels, "use_cache": False}


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for batch in batches:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def generate(model, batch, **options):
    return model.eval().generate(**batch, min_new_tokens=6, max_new_tokens=6, **options)


def train_and_generate(model, packs=True):
    train(model, [labelled(padded()), packed() if packs else labelled(padded())])
    generate(model, padded((7, 4), side="left"))


def _healthy(family, dtype):
    def script():
        model = AutoModelForCausalLM.from_config(config_of(family), dtype=dtype)
        # These take no position ids, or build their masks without them.
        train_and_generate(model, packs=family not in ("bloom", "mpt"))

    return script


for _family in FAMILIES:
    # Imported before the scripts are forked.
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(AutoConfig.for_model(_family))]
    globals()[f"healthy_{_family}_float32"] = _healthy(_family, torch.float32)
    globals()[f"healthy_{_family}_bfloat16"] = _healthy(_family, torch.bfloat16)
