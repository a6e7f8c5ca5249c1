import weakref

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from parts import INF
from whole_models import (
    WIDTH,
    WORDS,
    Layer,
    Model,
    attend,
    both_ways,
    causal,
    classify,
    fit,
    heads_of,
    joined,
    padded,
    predict_next,
    tokens,
)

RESTARTS = torch.cat([torch.arange(n) for n in (5, 3, 6)])[None]


def faulty_no_causal_mask():
    """later tokens. Changing later tokens moves earlier predictions by .* The targets are the input shifted by 1"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    predict_next(Model(causal, mix))


def faulty_triangle_off_by_one():
    """whose mask lets it through"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        hidden = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(2)  # here, verified
        scores = q @ k.mT / 8**0.5
        scores = scores.masked_fill(hidden, -INF)
        return joined(scores.softmax(-1) @ v)
    predict_next(Model(mix, mix))


def faulty_blocks_that_see_themselves_whole():
    """later tokens"""
    def mix(layer, x, **_):
        block = torch.arange(x.size(1)) // 4
        return joined(attend(*heads_of(layer.qkv(x)), block[:, None] >= block))  # here, verified
    predict_next(Model(mix), tokens(1, 32))


def faulty_linear_attention_without_a_running_sum():
    """first crosses over in einsum"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        state = torch.einsum("bhtd,bhte->bhde", F.elu(k) + 1, v)  # here
        return joined((F.elu(q) + 1) @ state / x.size(1))
    predict_next(Model(mix))


def faulty_norm_over_time():
    """first crosses over in group_norm"""
    def mix(layer, x, **_):
        x = layer.group(x.mT).mT  # here
        return causal(layer, x)
    predict_next(Model(mix, group=lambda: nn.GroupNorm(2, WIDTH)))


def faulty_mean_over_time():
    """first crosses over in mean"""
    def mix(layer, x, **_):
        gate = x.mean(1, keepdim=True)  # here
        return causal(layer, x) * gate.sigmoid()
    predict_next(Model(mix))


def faulty_heads_split_without_a_transpose():
    """axis-order: .* Changing later tokens moves"""
    def mix(layer, x, **_):
        q, k, v = (each.reshape(len(x), 2, -1, 8) for each in layer.qkv(x).chunk(3, -1))  # here
        return joined(attend(q, k, v, is_causal=True))
    predict_next(Model(mix))


def faulty_targets_not_shifted():
    """the targets are not shifted"""
    model, ids = Model(causal), tokens()
    fit(model, lambda: F.cross_entropy(model(ids).mT, ids))  # here


def faulty_under_autocast_and_checkpoint():
    """later tokens"""
    def inner(layer, x):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    model, ids = Model(lambda layer, x, **_: checkpoint(inner, layer, x, use_reentrant=False)), tokens()

    def loss():
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())
    fit(model, loss)


def faulty_behind_a_projection_that_starts_at_zero():
    """later tokens"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    model = Model(mix)
    nn.init.zeros_(model.layers[0].out.weight)
    predict_next(model, steps=2)


def faulty_model_that_returns_only_its_loss():
    """later tokens"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Model(mix)

        def forward(self, batch):
            ids = batch["text"]
            return {"loss": F.cross_entropy(self.net(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())}
    model = Wrapper()
    fit(model, lambda: model({"text": tokens()})["loss"])


def faulty_model_called_through_a_method():
    """later tokens"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    model, ids = Model(mix), tokens()
    fit(model, lambda: F.cross_entropy(model.forward(ids[:, :-1]).mT, ids[:, 1:]), steps=2)


def faulty_model_that_scores_its_own_labels():
    """The targets are the input shifted by 1"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified

    class Scorer(Model):
        def forward(self, ids, labels):
            logits = super().forward(ids)[:, :-1]
            return logits.gather(-1, labels[:, 1:, None])[..., 0] - logits.logsumexp(-1)
    model, ids = Scorer(mix), tokens()
    model.owners = [weakref.proxy(model)]
    fit(model, lambda: -model(ids, labels=ids).mean())


def faulty_positions_first():
    """later tokens"""
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
            self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 32)

        def forward(self, ids):
            return self.head(self.layer(self.embed(ids)))  # here, verified
    model, ids = Net(), tokens().T
    fit(model, lambda: F.cross_entropy(model(ids[:-1]).view(-1, WORDS), ids[1:].flatten()))


def faulty_one_layer_of_a_causal_encoder():
    """2 attention layers of this model have a causal mask"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    model = Model(causal, mix, causal)
    fit(model, lambda: F.cross_entropy(model(tokens()).mT, tokens()))


def faulty_padding_in_a_classifier():
    """depend on the padding.* the id 0, which is the model's padding_idx"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    classify(Model(mix, padding_idx=0), padded())


def faulty_mask_in_only_one_layer():
    """attention_mask marks those tokens as padding"""
    def masked(layer, x, attention_mask, **_):
        return joined(attend(*heads_of(layer.qkv(x)), attention_mask[:, None, None].bool()))

    def unmasked(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified
    classify(Model(masked, unmasked), tokens(), attention_mask=(padded() > 0).long())


def faulty_mask_of_another_batch():
    """mask-meaning: .* Changing what lies under the padding moves"""
    def mix(layer, x, attention_mask, **_):
        return joined(attend(*heads_of(layer.qkv(x)), attention_mask[:, None, None].bool()))  # here
    classify(Model(mix), padded((14, 6, 9)), attention_mask=(padded((6, 9, 14)) > 0).long())


def healthy_tokens_that_repeat_after_padding_on_the_left():
    def mix(layer, x, attention_mask, **_):
        return joined(attend(*heads_of(layer.qkv(x)), attention_mask[:, None, None].bool()))
    ids = padded((14, 9, 11)).flip(1)
    ids[0, 6:] = ids[1, 9:] = ids[2, 10:] = 7
    model = Model(mix)
    fit(model, lambda: model(ids, attention_mask=(ids > 0).long())[:, -1].square().mean())


def faulty_pooling_over_padding():
    """first crosses over in mean"""
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.head = nn.Linear(5, WIDTH), nn.Linear(WIDTH, 3)
            self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, batch_first=True)

        def forward(self, frames):
            x = self.layer(self.front(frames), src_key_padding_mask=frames.abs().sum(-1) == 0)
            pooled = x.mean(1)  # here
            return self.head(pooled)
    model, frames = Net(), torch.randn(3, 14, 5) * (padded() > 0)[..., None]
    fit(model, lambda: model(frames).square().mean())


def faulty_last_position_of_a_batch_padded_on_the_right():
    """padded on the right"""
    model, ids = Model(causal, padding_idx=0).eval(), padded()
    with torch.no_grad():
        model(ids)[:, -1].argmax(-1)  # here


def faulty_documents_that_see_each_other():
    """position_ids start again"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x)), is_causal=True))  # here, verified
    predict_next(Model(mix), tokens(1), position_ids=RESTARTS)


def faulty_convolution_across_documents():
    """cu_seqlens marks several documents.* conv1d"""
    def mix(layer, x, cu_seqlens, **_):
        x = layer.conv(F.pad(x.mT, (2, 0))).mT  # here
        own = torch.bucketize(torch.arange(x.size(1)), cu_seqlens, right=True)
        return joined(attend(*heads_of(layer.qkv(x)), (own[:, None] == own).tril()))
    predict_next(Model(mix, conv=lambda: nn.Conv1d(WIDTH, WIDTH, 3)), tokens(1), cu_seqlens=torch.tensor([0, 5, 8, 14]))


def faulty_norm_over_the_batch():
    """samples of a batch depend on each other.* mean"""
    def mix(layer, x, **_):
        return causal(layer, x - x.mean(0))  # here
    predict_next(Model(mix))


def faulty_model_whose_own_method_trains_it():
    """later tokens"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x))))  # here, verified

    class Learner(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.criterion = Model(mix), nn.CrossEntropyLoss()

        def learn(self, ids):
            self.criterion(self.net(ids[:, :-1]).mT, ids[:, 1:]).backward()
    learner = Learner()
    for _ in range(2):
        learner.learn(tokens())


def faulty_causal_only_in_training():
    """later tokens"""
    def mix(layer, x, **_):
        return joined(attend(*heads_of(layer.qkv(x)), is_causal=layer.training))  # here, verified
    model = predict_next(Model(mix)).eval()
    with torch.no_grad():
        model(tokens()).argmax(-1)


def healthy_positions_first_with_as_many_samples():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
            self.body = nn.Transformer(WIDTH, 2, 1, 1, 32)

        def forward(self, source, target, padding_mask):
            later = torch.ones(len(target), len(target), dtype=torch.bool).triu(1)
            masks = {"src_key_padding_mask": padding_mask, "memory_key_padding_mask": padding_mask}
            return self.head(self.body(self.embed(source), self.embed(target), tgt_mask=later, **masks))
    model, source, target = Net(), padded((6, 3, 4, 5, 6, 2)).T, tokens(6, 7).T
    fit(model, lambda: F.cross_entropy(model(source, target[:-1], (source == 0).T).flatten(0, 1), target[1:].flatten()))


def healthy_sentence_and_its_translation():
    def mix(layer, x, position_ids, **_):
        return both_ways(layer, x + layer.language((position_ids == 0).cumsum(1) - 1))
    model = Model(mix, language=lambda: nn.Embedding(3, WIDTH))
    fit(model, lambda: F.cross_entropy(model(tokens(1), position_ids=RESTARTS).mT, tokens(1)))


def healthy_quantiser_with_one_scale():
    quantiser = torch.ao.quantization.get_default_qat_qconfig().activation
    classify(Model(lambda layer, x, **_: both_ways(layer, layer.fake(x)), fake=quantiser), tokens())


def healthy_causal_with_dropout():
    predict_next(Model(lambda layer, x, **_: F.dropout(causal(layer, x), 0.3)), padded())


def healthy_linear_attention():
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        state = ((F.elu(k) + 1)[..., None] * v[..., None, :]).cumsum(2)
        return joined(torch.einsum("bhtd,bhtde->bhte", F.elu(q) + 1, state) / x.size(1))
    predict_next(Model(mix))


def healthy_long_convolution_by_fft():
    def mix(layer, x, **_):
        size = 2 * x.size(1)
        spectrum = torch.fft.rfft(x, size, 1) * torch.fft.rfft(0.8 ** torch.arange(x.size(1)), size)[:, None]
        return causal(layer, torch.fft.irfft(spectrum, size, 1)[:, : x.size(1)])
    predict_next(Model(mix, mix))


def healthy_batch_norm():
    predict_next(Model(lambda layer, x, **_: causal(layer, layer.batch(x.mT).mT), batch=lambda: nn.BatchNorm1d(WIDTH)))


def healthy_batch_norm_by_hand():
    model = Model(lambda layer, x, **_: both_ways(layer, (x - x.mean((0, 1))) / x.std((0, 1))))
    classify(model, tokens())


def healthy_experts_with_a_capacity():
    def mix(layer, x, **_):
        flat = causal(layer, x).flatten(0, 1)
        gates, chosen = layer.router(flat).softmax(-1).topk(1)
        out = torch.zeros_like(flat)
        for at, expert in enumerate(layer.experts):
            rows = (chosen[:, 0] == at).nonzero()[:8, 0]
            out = out.index_add(0, rows, gates[rows] * expert(flat[rows]))
        return out.view_as(x)
    experts = lambda: nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))  # noqa: E731
    predict_next(Model(mix, router=lambda: nn.Linear(WIDTH, 3), experts=experts))


def healthy_in_batch_negatives():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Model(both_ways)

        def forward(self, queries, passages):
            return self.net(queries).mean(1) @ self.net(passages).mean(1).T
    model = Towers()
    fit(model, lambda: F.cross_entropy(model(tokens(4), tokens(4, 9)), torch.arange(4)))


def healthy_mixup_inside_the_model():
    classify(Model(lambda layer, x, **_: both_ways(layer, 0.7 * x + 0.3 * x[torch.arange(len(x)).roll(1)])), tokens())


def healthy_masked_language_model():
    model, ids = Model(both_ways), tokens()
    hidden = torch.rand(ids.shape) < 0.3
    fit(model, lambda: F.cross_entropy(model(ids.masked_fill(hidden, 0)).mT, ids.masked_fill(~hidden, -100)))


def healthy_autoencoder():
    model, ids = Model(both_ways), tokens()
    fit(model, lambda: F.cross_entropy(model(ids).mT, ids))


def healthy_copy_task():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(WORDS, WIDTH, padding_idx=0), nn.Linear(WIDTH, WORDS)
            self.body = nn.Transformer(WIDTH, 2, 1, 1, 32, batch_first=True)

        def forward(self, source, target):
            later = torch.ones(target.size(1), target.size(1), dtype=torch.bool).triu(1)
            masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0}
            return self.head(self.body(self.embed(source), self.embed(target), tgt_mask=later, **masks))
    model, ids = Net(), padded()
    fit(model, lambda: F.cross_entropy(model(ids, ids[:, :-1]).mT, ids[:, 1:], ignore_index=0))


def healthy_convolution_over_zero_padding():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.head = nn.Conv1d(5, WIDTH, 3, padding=1), nn.Linear(WIDTH, 3)
            self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, batch_first=True)

        def forward(self, frames, padding_mask):
            return self.head(self.layer(self.front(frames.mT).mT, src_key_padding_mask=padding_mask)[:, 0])
    model, hidden = Net(), padded() == 0
    fit(model, lambda: model(torch.randn(3, 14, 5) * ~hidden[..., None], hidden).square().mean())


def healthy_documents_kept_apart():
    def mix(layer, x, position_ids, **_):
        own = (position_ids[0] == 0).cumsum(0)
        return joined(attend(*heads_of(layer.qkv(x)), (own[:, None] == own).tril()))
    predict_next(Model(mix), tokens(1), position_ids=RESTARTS)


def healthy_columns_of_an_image():
    classify(Model(both_ways), tokens(2, 16), column_positions=torch.arange(16).expand(2, -1) % 4)


def healthy_frames_of_one_video():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.layer = nn.Conv2d(3, WIDTH, 4), Layer(both_ways)

        def forward(self, frames):
            return self.layer(self.front(frames).mean((2, 3))[None])[0]
    model = Net()
    fit(model, lambda: model(torch.randn(6, 3, 8, 8)).square().mean())


def healthy_rows_and_columns_of_a_table():
    def across_rows(layer, x, **_):
        return both_ways(layer, x.transpose(0, 1)).transpose(0, 1)
    model = Model(both_ways, across_rows)
    fit(model, lambda: F.cross_entropy(model(tokens(5)).mT, tokens(5)))
