import { expect, test } from 'vitest';
import { isEntryScript, outlineOf } from '../../extension/python/outline';
import { targetsIn } from '../../extension/python/targets';

/** Lines that should get a lens end in `# training` or `# attention`. */
function check(source: string) {
  expect(targetsIn(source)).toEqual(outlineOf(source).targets);
  const found = targetsIn(source).map(({ kind, offset }) => [
    source.slice(0, offset).split('\n').length,
    kind,
  ]);
  const marked = source.split('\n').flatMap((line, index) => {
    const kind = /# (training|attention)\r?$/.exec(line)?.[1];
    return kind ? [[index + 1, kind]] : [];
  });
  expect(found).toEqual(marked);
}

const TRAINING = `
from transformers import Trainer as T
from sklearn.preprocessing import StandardScaler
from torch.autograd import backward as back
loss.backward()  # training
scaler.scale(losses[0] / 4).backward()  # training
accelerator.backward(loss)  # training
back([loss])  # training
runner = T(model)
runner.train()  # training
self.trainer.train(resume_from_checkpoint=True)  # training
T(model).train()  # training
trainer.fit(model, loader)  # training
model.train()
trainer.model.train()
standardiser = StandardScaler()
standardiser.fit(x)
print("loss.backward()")  # loss.backward()
class Kernel(Base):
    def backward(ctx, grad):
        return super().backward(grad)
`;

test('training calls', () => check(TRAINING));

test('Windows line endings, tabs and a byte-order mark', () =>
  check(`\ufeff${TRAINING.replaceAll('\n', '\r\n').replaceAll('    ', '\t')}`));

test('statements that span lines, head blocks, or only look like code', () =>
  check(`
import torch
fn = torch.nn.functional
attend = fn.scaled_dot_product_attention
again = attend
class Outer:
    """An open ( bracket, and
loss.backward()
    """
    def __init__(self):
        self.mix = torch.nn.MultiheadAttention(8, 2)
    class Inner: pass
    def forward(self, x):
        text = "it's ) # \\" ("
        if x is None:
            return again(x, x, x)  # attention
        elif again(x, x, x).any():  # attention
            total = 1 + \\
                self.mix(x, x, x)[0]  # attention
        else: x.backward()  # training
        return dict(
a=1,  # an open ( bracket
            b=self.mix(x, x, x),  # attention
        )
class Other:
    def forward(self, x):
        return self.mix(x)
x = 1; x.backward()  # training`));

test("other libraries' attention", () =>
  check(`
from torch.nn.attention.flex_attention import flex_attention as flex, create_block_mask
from flash_attn import flash_attn_varlen_func
from torch.nn.attention import varlen
import flash_attn_interface, xformers.ops as xops
varlen.varlen_attn(q, k, v)  # attention
flash_attn_interface.flash_attn_with_kvcache(q, k, v)  # attention
flex(q, k, v, block_mask=create_block_mask(causal, 1, 1, 8, 8))  # attention
flash_attn_varlen_func(q, k, v)  # attention
xops.memory_efficient_attention(q, k, v)  # attention
xops.unbind(qkv, 2)
`));

test('attention functions under any alias', () =>
  check(`
import torch as th, torch.nn.functional as Fn
from torch.nn import (
    functional as G,  # a comment
    Linear,
)
from torch.nn.functional import scaled_dot_product_attention as sdpa
from mine import scaled_dot_product_attention
attend = Fn.scaled_dot_product_attention
th.nn.functional.scaled_dot_product_attention(q, k, v)  # attention
Fn.scaled_dot_product_attention(q, k, v)  # attention
y = G.scaled_dot_product_attention(  # attention
    q, k, v).transpose(1, 2)
sdpa(q, k, v)  # attention
attend(q, k, v)  # attention
scaled_dot_product_attention(q, k, v)
Fn.softmax(x)
`));

test('attention modules, by class', () =>
  check(`
from torch import nn
class A(nn.Module):
    def forward(self, x):
        self.mix(x, x, x)  # attention
        self.mix.parameters()
    def __init__(self):
        self.mix: nn.Module = nn.MultiheadAttention(8, 2)
class B(nn.Module):
    def __init__(self):
        self.mix = nn.Linear(8, 8)
    def forward(self, x):
        self.mix(x)
encoder = nn.TransformerEncoder(layer, 2).to(device)
hidden = encoder(x)  # attention
hidden = encoder(hidden)  # attention
`));

test('a file that is half typed', () =>
  check('def f(:\n    pass\nx = [1,\n2]\nloss.backward()  # training\nif x'));

test.each([
  ['a loop at the top', 'for x in data:\n    model(x).backward()', true],
  [
    'a main guard',
    'class R:\n    def go(self):\n        loss.backward()\nif __name__ == "__main__":\n    R().go()',
    true,
  ],
  ['a function that is called', 'def train():\n    loss.backward()\nlosses = train()', true],
  ['a function handed to a launcher', 'def main():\n    loss.backward()\nfire.Fire(main)', true],
  [
    'a class of its own that is run',
    'class Run:\n    def go(self):\n        loss.backward()\nRun().go()',
    true,
  ],
  [
    'helpers only',
    'class Config: pass\nconfig = Config()\ntorch.manual_seed(0)\ndef train():\n    loss.backward()',
    false,
  ],
  [
    'a model with a demonstration',
    'import torch\ndef f(x):\n    torch.nn.functional.scaled_dot_product_attention(x, x, x)\nif __name__ == "__main__":\n    f(1)',
    false,
  ],
])('%s', (_, source, isEntry) => {
  expect(isEntryScript(outlineOf(source))).toBe(isEntry);
});
