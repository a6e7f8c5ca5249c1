import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from whole_models import WIDTH, Model, attend, causal, heads_of, joined, predict_next, tokens


def faulty_detached_keys():
    """33% of the entries of layers.0.qkv.weight get no gradient"""
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        k = k.detach()  # here
        return joined(attend(q, k, v, is_causal=True))
    predict_next(Model(mix))


def faulty_bias_made_without_gradients():
    """layers.0.bias.weight gets no gradient.* gradients turned off"""
    def mix(layer, x, **_):
        distances = torch.arange(16)[:, None] - torch.arange(16)
        with torch.no_grad():
            bias = layer.bias(distances.abs()).permute(2, 0, 1).contiguous()  # here
        return joined(attend(*heads_of(layer.qkv(x)), bias.masked_fill(distances < 0, -torch.inf)))
    predict_next(Model(mix, bias=lambda: nn.Embedding(16, 2)), tokens(3, 16))


def _with_adapters(model):
    model.requires_grad_(False)
    for part in (model.head, *(layer.adapter for layer in model.layers)):
        part.requires_grad_()
    return model


def _adapted(layer, x):
    return joined(attend(*heads_of(layer.qkv(x) + layer.adapter(x)), is_causal=True))


def _adapter():
    adapter = nn.Sequential(nn.Linear(WIDTH, 2, bias=False), nn.Linear(2, 3 * WIDTH, bias=False))
    nn.init.zeros_(adapter[1].weight)
    return adapter


def faulty_adapters_in_a_reentrant_checkpoint():
    """inside a reentrant checkpoint"""
    def mix(layer, x, **_):
        return checkpoint(_adapted, layer, x, use_reentrant=True)  # here
    predict_next(_with_adapters(Model(mix, mix, adapter=_adapter)))


def healthy_new_adapters():
    predict_next(_with_adapters(Model(lambda layer, x, **_: _adapted(layer, x), adapter=_adapter)), steps=3)


def healthy_reentrant_checkpoint_with_an_unused_weight():
    def mix(layer, x, **_):
        return checkpoint(causal, layer, x, use_reentrant=True)
    predict_next(Model(mix, unused=lambda: nn.Linear(4, 4)))


def healthy_backbone_under_no_grad():
    class Probe(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = Model(causal, causal), nn.Linear(40, 40)

        def forward(self, ids):
            with torch.no_grad():
                features = self.backbone(ids)
            return self.head(features)
    predict_next(Probe())


def healthy_keys_rounded_straight_through():
    def mix(layer, x, **_):
        q, k, v = heads_of(layer.qkv(x))
        return joined(attend(q, k + (k.round() - k).detach(), v, is_causal=True))
    predict_next(Model(mix))


def faulty_heads_in_a_plain_list():
    """never trained: its module is not registered"""
    class Head(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)

        def forward(self, x):
            return joined(attend(*heads_of(self.qkv(x)), is_causal=True))  # here
    model = Model(lambda layer, x, **_: layer.heads[0](x))
    model.layers[0].heads = [Head()]
    predict_next(model)
