import { expect, test } from 'vitest';
import { statedIn } from '../../extension/kernel-tests/comment';
import { kernelsIn } from '../../extension/python/kernels';

const SOURCE = `
@triton.autotune(CONFIGS, key=["n"])
@triton.jit
def inner(Q, K, V, OUT): pass

def attend(
    query: Tensor,  # (batch, v)
    key: Tensor, value: Tensor = None,
):
    def nested(q, k, v): pass

def rotate(q, k, cos): pass
def looks(table, default=f(q), other="k, v"): pass

class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v): pass
    @staticmethod
    def setup_context(ctx, q, k, v): pass

class Layer(nn.Module):
    def forward(self, x): pass
    def _attend(self, q, k, v): pass

if HAS_TRITON:
    @torch.jit.script
    def größe(q, k, v): pass

if __name__ == "__main__":
    def demo(q, k, v): pass
`;

test.each(['\n', '\r\n'])('what takes q, k and v gets a lens, with %j between lines', (end) => {
  const text = SOURCE.replaceAll('\n', end);
  expect(
    kernelsIn(text).map(({ name, offset }) => [name, text.slice(offset).split('(')[0]]),
  ).toEqual([
    ['attend', 'def attend'],
    ['Fused', 'class Fused'],
    ['Layer._attend', 'def _attend'],
    ['größe', 'def größe'],
  ]);
});

const stated = (text: string) => statedIn([{ file: 'a.py', line: 3, text }], ['causal', 'size']);

test('a comment states settings, and passes values to parameters', () => {
  expect(
    stated(
      '#Attnscope : kernel [ axes="BSHD", causal, size=(1, 2), dtype=torch.float16|bfloat16, skip=layouts, ]',
    ),
  ).toEqual({
    axes: 'bshd',
    causal: true,
    dtypes: ['float16', 'bfloat16'],
    skipped: ['layouts'],
    values: new Map([
      ['causal', 'True'],
      ['size', '(1, 2)'],
    ]),
  });
});

test.each([
  ['kernel[axes=nhwc]', 'should be bhsd, bshd'],
  ['kernel[scale=0]', 'a number above 0'],
  ['kernel[head_dim=64|99999]', 'from 1 to 1024'],
  ['kernel[constructor=1]', 'is not a parameter of the kernel'],
  ['kernel[causal', 'no closed square brackets'],
])('%s is refused', (text, message) => {
  expect(() => stated(`# attnscope: ${text}`)).toThrow(message);
});
