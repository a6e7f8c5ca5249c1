"""One-line faults, each planted in a copy of an installed model file.

A copy lies outside site-packages, so it counts as the user's own code. The copies, and a list
of the faults with their lines, go to the folder that PLANTED_FAULTS names.
"""

import ast
import importlib.util
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import architectures
import torch
from architectures import WORDS, config_of, generate, labelled, packed, padded, train

LEAKS = "leak mask-meaning axis-order softmax-axis causal-alignment"
CACHE = "cache-mismatch position-encoding causal-alignment"
ROTARY, GRADIENT = "position-encoding", "no-gradient"
CLASSES = {
    "llama": "LlamaForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gpt_neox": "GPTNeoXForCausalLM",
    "gpt2": "GPT2LMHeadModel",
    "bert": "BertForMaskedLM",
    "t5": "T5ForConditionalGeneration",
}


class Fault(NamedTuple):
    name: str
    codes: str
    families: str
    # The first match in the file is replaced.
    pattern: str
    replacement: str


ROTATING, DECODERS = "llama qwen3 gpt_neox", "llama qwen3 gpt_neox gpt2"
ADD_MASK = r"attn_weights \+ attention_mask"
FAULTS = [
    Fault("mask_not_added", LEAKS, f"{DECODERS} bert", ADD_MASK, "attn_weights"),
    Fault("mask_one_key_late", LEAKS, DECODERS, ADD_MASK, "attn_weights + attention_mask.roll(1, -1).maximum(attention_mask)"),
    Fault("mask_of_the_first_sample", LEAKS, "llama gpt2 bert", ADD_MASK, "attn_weights + attention_mask[:1]"),
    Fault("softmax_over_queries", LEAKS, "llama gpt2", r"softmax\(attn_weights, dim=-1", "softmax(attn_weights, dim=-2"),
    Fault("mask_not_passed_to_layers", LEAKS, "llama gpt_neox", r"attention_mask=causal_mask,", "attention_mask=None,"),
    Fault("mask_not_passed_to_attention", LEAKS, "llama qwen3 bert", r"(?<=            )attention_mask,(?=\n +(dropout|scaling)=)", "None,"),
    Fault("padding_left_out_of_the_mask", LEAKS, "llama gpt_neox gpt2", r"(?<=inputs_embeds,\n {12})attention_mask=attention_mask,", "attention_mask=None,"),
    Fault("documents_left_out_of_the_mask", LEAKS, "llama gpt2", r"(?<=cache=cache,\n {12})position_ids=position_ids,(?=\n {8}\)\n)", "position_ids=None,"),
    Fault("source_mask_left_out", LEAKS, "t5", r"attention_mask=encoder_attention_mask,", "attention_mask=None,"),
    Fault("norm_over_positions", LEAKS, "llama qwen3 t5", r"\.mean\(-1, keepdim", ".mean((-2, -1), keepdim"),
    Fault("norm_over_samples", LEAKS, "llama", r"\.mean\(-1, keepdim", ".mean((0, -1), keepdim"),
    Fault("heads_joined_without_a_transpose", LEAKS, DECODERS, r"attn_output\.transpose\(1, 2\)", "attn_output.reshape(len(query), -1, *query.shape[1::2])"),
    Fault("keys_repeated_across_samples", LEAKS, "llama qwen3", r"hidden_states\.reshape\(batch, num_key", "hidden_states.permute(2, 0, 1, 3, 4).reshape(batch, num_key"),
    Fault("positions_ignore_the_cache", CACHE, DECODERS, r"\) \+ past_seen_tokens", ")"),
    Fault("newest_key_first", CACHE, DECODERS, r"key_states, value_states = (\w+\.update\(.*)", r"key_states, value_states = (each.roll(shift * (each.size(2) > query_states.size(2)), 2) for shift, each in zip((1, 0), \1))"),
    Fault("keys_and_values_swapped_in_the_cache", CACHE, "llama gpt2", r"key_states, value_states = (\w+)\.update\(key_states, value_states(.*)", r"key_states, value_states = \1.update(key_states, value_states\2[:: 1 if key_states.size(2) > 1 else -1]"),
    Fault("bias_ignores_the_cache", CACHE, "t5", r"\[:, None\] \+ past_seen_tokens", "[:, None]"),
    Fault("angles_interleaved", ROTARY, ROTATING, r"torch\.cat\(\(freqs, freqs\), dim=-1\)", "freqs.repeat_interleave(2, dim=-1)"),
    Fault("halves_without_a_sign", ROTARY, ROTATING, r"\(-x2, x1\)", "(x2, x1)"),
    Fault("keys_turned_the_other_way", ROTARY, ROTATING, r"\+ \(rotate_half\(k", "- (rotate_half(k"),
    Fault("keys_not_rotated", ROTARY, ROTATING, r"k_embed = \((\w+) \* cos.*", r"k_embed = \1"),
    Fault("positions_in_bfloat16", ROTARY, ROTATING, r"position_ids\[\.\.\., None\]\.float\(\)", "position_ids[..., None].bfloat16()"),
    Fault("keys_detached", GRADIENT, "llama qwen3 bert t5", r"(self\.(k_proj|key|k)\(\w+\))", r"\1.detach()"),
    Fault("values_detached", GRADIENT, "gpt_neox gpt2", r"matmul\(attn_weights, value\)", "matmul(attn_weights, value.detach())"),
    Fault("bias_detached", GRADIENT, "t5", r"(self\.relative_attention_bias\(\w+\))", r"\1.detach()"),
]
FOLDER = Path(os.environ["PLANTED_FAULTS"])


def source_of(family):
    path = importlib.util.find_spec(f"transformers.models.{family}.modeling_{family}").origin
    return Path(path).read_text()


def plant(family, fault):
    """Returns the changed source, and the first and last line of the changed statement."""
    source = source_of(family)
    match = re.search(fault.pattern, source)
    if match is None:
        raise LookupError(f"{fault.name} matches nothing in {family}")
    changed = source[: match.start()] + match.expand(fault.replacement) + source[match.end() :]
    line = source.count("\n", 0, match.start()) + 1
    statements = (each for each in ast.walk(ast.parse(changed)) if isinstance(each, ast.stmt))
    spans = [(each.lineno, each.end_lineno) for each in statements]
    return changed, min((each for each in spans if each[0] <= line <= each[1]), key=lambda each: each[1] - each[0])


def use(family, name, source):
    path = FOLDER / f"{name}.py"
    path.write_text(source)
    # Under this name its relative imports work, and transformers finds the model's family.
    own_name = f"transformers.models.{family}.modeling_{family}"
    spec = importlib.util.spec_from_file_location(own_name, path)
    module = sys.modules[own_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sizes = {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 2, "decoder_start_token_id": 0}
    config = config_of(family, attn_implementation="eager", **{"t5": sizes, "gpt_neox": {"rotary_pct": 0.5}}.get(family, {}))
    model = getattr(module, CLASSES[family])(config)
    if family == "bert":
        batch = padded()
        train(model, [{**batch, "labels": torch.randint(WORDS, batch["input_ids"].shape).where(batch["attention_mask"] > 0, -100)}])
    elif family == "t5":
        train(model, [{**padded(), "labels": labelled(padded((6, 10, 8)))["labels"]}])
        generate(model, padded((7, 4)))
    else:
        train(model, [labelled(padded()), packed()])
        generate(model, padded((7, 4), side="left"))
        decode_by_hand(model)


@torch.no_grad()
def decode_by_hand(model):
    """Unlike `generate`, it leaves the positions to the model."""
    ids, cache = torch.randint(3, WORDS, (2, 6)), architectures.transformers.DynamicCache()
    for _ in range(5):
        ids = model(ids, past_key_values=cache, use_cache=True).logits[:, -1:].argmax(-1)


def _add(name, family, source):
    globals()[name] = lambda: use(family, name, source)


LISTED = {}
for _family in CLASSES:
    importlib.import_module(f"transformers.models.{_family}.modeling_{_family}")
    _add(f"healthy_{_family}", _family, source_of(_family))
for _fault in FAULTS:
    for _family in _fault.families.split():
        _name = f"faulty_{_family}_{_fault.name}"
        _source, _lines = plant(_family, _fault)
        _add(_name, _family, _source)
        LISTED[_name] = {"codes": _fault.codes.split(), "lines": _lines}
(FOLDER / "faults.json").write_text(json.dumps(LISTED))
