"""reference.py NAME FILE runs transformers' model, and saves its weights and input for a port."""

import sys
from types import SimpleNamespace

import torch
import transformers

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 200}
GROUPED = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
CONFIGS = {
    "llama": {**SMALL, **GROUPED},
    "qwen3": {**SMALL, **GROUPED},
    "gpt2": {
        "n_embd": 64,
        "n_layer": 3,
        "n_head": 4,
        "vocab_size": 200,
        "eos_token_id": 0,
        "bos_token_id": 0,
    },
}
TEXT = (
    "The ferry left the harbour at six, and by the time it reached the island the fog had lifted, "
    "so that the passengers could see the lighthouse, the church and a row of white houses."
)


def run(name, file):
    """`name` is a pretrained model, or a small one with random weights."""
    torch.manual_seed(0)
    if name in CONFIGS:
        config = transformers.AutoConfig.for_model(name, initializer_range=0.1, **CONFIGS[name])
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn_like(weight) * (weight.dim() == 1)
        ids = torch.randint(200, (2, 24))
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    config = SimpleNamespace(**model.config.to_dict())
    torch.save((config, model.state_dict(), ids), file)
    with torch.no_grad():
        model(ids)


if __name__ == "__main__":
    run(*sys.argv[1:])
