"""Faults in how a script calls a library's model. `# here` marks the line."""

import torch
from architectures import config_of, generate, labelled, packed, padded, train
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, DynamicCache


def _llama():
    return AutoModelForCausalLM.from_config(config_of("llama"))


def _t5():
    sizes = {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 2, "decoder_start_token_id": 0}
    return AutoModelForSeq2SeqLM.from_config(config_of("t5", **sizes))


def faulty_packing_with_a_mask_of_ones():
    batch = packed()
    _llama()(**batch, attention_mask=torch.ones_like(batch["input_ids"])).loss.backward()  # here


def faulty_t5_with_no_mask():
    labels = labelled(padded((6, 10, 8)))["labels"]
    _t5()(padded()["input_ids"], labels=labels).loss.backward()  # here


def faulty_generation_padded_on_the_right():
    _llama().eval().generate(**padded((7, 4)), max_new_tokens=3)  # here


@torch.no_grad()
def faulty_decoding_at_position_zero():
    model, cache, ids = _llama().eval(), DynamicCache(), padded((6, 6))["input_ids"]
    for _ in range(3):
        positions = torch.arange(ids.size(1))[None]
        logits = model(ids, position_ids=positions, past_key_values=cache).logits  # here
        ids = logits[:, -1:].argmax(-1)


def healthy_t5():
    model = _t5()
    train(model, [{**padded(), "labels": labelled(padded((6, 10, 8)))["labels"]}])
    generate(model, padded((7, 4)))


def healthy_generation_alone():
    generate(_llama(), padded((7, 4), side="left"), do_sample=True)


def healthy_static_cache():
    model = _llama()
    for _ in range(2):
        generate(model, padded((7, 4), side="left"), cache_implementation="static")


def healthy_beam_search():
    generate(_llama(), padded((7, 4), side="left"), num_beams=3)


def healthy_assisted_generation():
    generate(_llama(), padded((7,)), assistant_model=_llama().eval())


def healthy_gradient_checkpointing():
    model = _llama()
    model.gradient_checkpointing_enable()
    with torch.autocast("cpu", torch.bfloat16):
        train(model, [labelled(padded())])
