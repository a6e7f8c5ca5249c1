"""Scripts that run two of transformers' models, and compare them."""

import torch
import transformers
from transformers import BertModel, Gemma2ForCausalLM, LlamaForCausalLM, MistralForCausalLM

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
IDS = torch.randint(3, 99, (2, 12), generator=torch.Generator().manual_seed(1))
PADDED = {"attention_mask": (torch.arange(12) < torch.tensor([[12], [7]])).long()}
EAGER = {"attn_implementation": "eager"}
transformers.logging.set_verbosity_error()


def made(kind=LlamaForCausalLM, **changes):
    torch.manual_seed(0)
    return kind(kind.config_class(**{**SMALL, **HEADS, **changes}, initializer_range=0.1)).eval()


@torch.no_grad()
def compare(a, b, ids=IDS, **for_a):
    torch.allclose(a(IDS, **for_a)[0], b(ids)[0])


def healthy_generation_compared_in_numpy():
    for model in (made(), made(**EAGER)):
        model.generate(IDS, max_new_tokens=3, do_sample=False).numpy()


def healthy_time_major():
    layers = []
    for batch_first in (True, False):
        torch.manual_seed(0)
        layers.append(torch.nn.TransformerEncoderLayer(32, 4, 48, 0.0, batch_first=batch_first))
    x = torch.randn(3, 9, 32)
    torch.testing.assert_close(layers[1](x.transpose(0, 1)).transpose(0, 1), layers[0](x))


def faulty_soft_cap():
    compare(*(made(Gemma2ForCausalLM, attn_logit_softcapping=cap, **EAGER) for cap in (0.1, None)))


def faulty_logit_cap():
    compare(*(made(Gemma2ForCausalLM, final_logit_softcapping=cap, **EAGER) for cap in (2.0, None)))


def faulty_window():
    compare(*(made(MistralForCausalLM, sliding_window=size) for size in (4, 5)))


def faulty_before_a_comparison_that_passes():
    faulty_window()
    compare(made(), made())


def faulty_padding():
    compare(made(BertModel), made(BertModel), **PADDED)


def faulty_base_in_bfloat16():
    b = made(rope_parameters={"rope_type": "default", "rope_theta": 100.0}).bfloat16()
    with torch.no_grad():
        made()(IDS).logits - b(IDS).logits


def faulty_decoding_at_position_0(b=None):
    def decode(model, position_of):
        out = model(IDS[:, :10], use_cache=True)
        positions = torch.full((2, 1), position_of(10))
        return model(IDS[:, 10:11], past_key_values=out.past_key_values, position_ids=positions)

    with torch.no_grad():
        actual, expected = decode(b or made(), lambda _: 0), decode(made(), lambda own: own)
    torch.testing.assert_close(actual.logits, expected.logits, atol=100, rtol=1)


def faulty_decoding_with_permuted_weights():
    """Helium is a Llama that pairs neighbours."""
    config, weights = made().config, made().state_dict()
    same = {name: getattr(config, name) for name in ("rope_parameters", "rms_norm_eps")}
    b = made(transformers.HeliumForCausalLM, **same)
    for name, each in weights.items():
        if "q_proj" in name or "k_proj" in name:
            weights[name] = each.unflatten(0, (-1, 2, 4)).transpose(1, 2).flatten(0, 2)
    b.load_state_dict(weights)
    faulty_decoding_at_position_0(b)


def faulty_scale_of_small_scores_in_bfloat16():
    a, b = made().bfloat16(), made().bfloat16()
    for model, scaling in ((a, 0.02), (b, 0.01)):
        for layer in model.model.layers:
            layer.self_attn.scaling = scaling
    compare(a, b)


def faulty_weights():
    b = made()
    b.model.layers[1].mlp.up_proj.weight.data *= 1.01
    compare(made(), b)


def faulty_transposed_weight():
    b = made()
    weight = b.model.layers[0].self_attn.o_proj.weight
    weight.data = weight.data.T.contiguous()
    compare(made(), b)


def faulty_order_of_tokens():
    compare(made(), made(), IDS.roll(1, 1))


def faulty_unshifted_targets():
    with torch.no_grad():
        made()(IDS, labels=IDS)
        torch.nn.functional.cross_entropy(made()(IDS).logits.flatten(0, 1), IDS.flatten())


def faulty_three_models():
    for _ in range(3):
        made()(IDS)
