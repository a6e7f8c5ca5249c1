import torch
from torch import nn
from torch.nn import functional as F

from parts import attend, learn, leaves


class Block(nn.Module):
    def __init__(self, drop):
        super().__init__()
        self.drop = drop

    def forward(self, q, k, v):
        return self.drop((q @ k.mT).softmax(-1)) @ v


@torch.inference_mode()
def validate(model):
    model.eval()(*leaves())


def faulty_functional_default():
    """the module is in eval mode"""
    validate(Block(lambda weights: F.dropout(weights, 0.3)))  # here, verified


def faulty_module_made_in_forward():
    """eval\\(\\) never reached"""
    validate(Block(lambda weights: nn.Dropout(0.3)(weights)))  # here, verified


def faulty_layers_in_a_plain_list():
    """eval\\(\\) never reached"""

    class Stack(nn.Module):
        layers = [nn.MultiheadAttention(8, 2, dropout=0.2)]

        def forward(self, q, k, v):
            return self.layers[0](q[0], k[0], v[0], need_weights=False)  # here, verified

    validate(Stack())


def healthy_module():
    model = Block(nn.Dropout(0.3))
    learn(model(*leaves()))
    validate(model)


def healthy_monte_carlo_dropout():
    model = Block(nn.Dropout(0.3)).eval()
    model.drop.train()
    learn(model(*leaves()))


def healthy_without_any_module():
    learn(attend(*leaves(), dropout_p=0.2))
