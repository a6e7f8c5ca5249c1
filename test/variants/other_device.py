"""Scripts on a device without float64. A healthy one has its gradients compared."""

import torch
from torch import nn
from torch.nn import functional as F

import parts
import without_float64
from kernels import kernel


def leaves(**options):
    device = without_float64.install()
    return [each.detach().to(device).requires_grad_() for each in parts.leaves(**options)]


def learn(out):
    (out * torch.randn(out.shape).to(out.device)).sum().backward()


def healthy_three_kinds():
    q, k, v = leaves()
    learn(F.scaled_dot_product_attention(q, k, v, is_causal=True))
    learn((q @ k.mT / 3).softmax(-1) @ v)
    learn(kernel().apply(q, k, v))


def faulty_kernel_with_a_wrong_scale():
    """wrong-output: as from exp2 without a factor of log2"""
    learn(kernel(weigh=lambda scores: (scores * 0.693147).softmax(-1)).apply(*leaves()))  # here


def faulty_kernel_that_only_finite_differences_can_check():
    """wrong-gradient: not the slope"""
    learn(kernel(weigh=torch.sigmoid).apply(*leaves()))  # here


def faulty_scores_past_float32():
    """logit-range: Scores reach 4.5e40"""
    q, k, v = leaves(size=1e20)
    learn(F.scaled_dot_product_attention(q, k, v))  # here


def faulty_model_that_sees_the_future():
    """leak: predictions depend on later tokens"""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(20, 16), nn.Linear(16, 20)
            self.project = nn.Linear(16, 48)

        def forward(self, ids):
            q, k, v = self.project(self.embed(ids)).view(3, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
            out = F.scaled_dot_product_attention(q, k, v)  # here, verified
            return self.head(out.transpose(1, 2).flatten(2))

    device = without_float64.install()
    model, ids = Model().to(device), torch.randint(20, (3, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    F.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()).backward()
    optimizer.step()


def healthy_random_state_after_a_kernel_with_dropout():
    """nothing"""
    inputs, generator = leaves(), without_float64.generator
    before = generator.get_state()
    function = kernel(weigh=lambda scores: F.dropout(scores.softmax(-1), 0.2))
    function.apply(*inputs)
    drawn = generator.get_state()
    generator.set_state(before)
    F.dropout(torch.ones(3, 2, 12, 12).to(inputs[0].device), 0.2)
    assert torch.equal(generator.get_state(), drawn)
    assert not torch.equal(before, drawn)
