import { expect, test } from 'vitest';
import { flexCallAt } from '../../extension/python/flex-call';
import { outlineOf } from '../../extension/python/outline';

const IMPORTS = `import torch
from functools import partial
from torch.nn.attention.flex_attention import flex_attention
`;

function callsIn(body: string) {
  const text = IMPORTS + body;
  const targets = outlineOf(text).targets.filter(({ isFlex }) => isFlex);
  return targets.map(({ offset }) => flexCallAt(text, offset));
}

const PLAIN = { options: {}, hasUnreadOptions: false, hasBlockMask: false, maxAutotune: false };

test.each([
  ['flex_attention(q, k, v, block_mask=None, kernel_options=None)', {}],
  ['flex_attention(q, k, v, None, mask)', { hasBlockMask: true }],
  [
    `flex_attention(\r\n\tq, k, v,\r\n\tkernel_options={'BLOCK_M': 32,  # small\r\n"WRITE_DQ": False, "BACKEND": "TRITON",},\r\n)`,
    { options: { BLOCK_M: 32, WRITE_DQ: false, BACKEND: 'TRITON' } },
  ],
  [
    'SIDE = 32\nSMALL = dict(BLOCK_M=SIDE, BLOCK_N=SIDE // 2)\nflex_attention(q, k, v, kernel_options=SMALL)',
    { options: { BLOCK_M: 32 }, hasUnreadOptions: true },
  ],
  [
    'chosen = {"BLOCK_M": 32}\nchosen = {"BLOCK_M": 64}\nflex_attention(q, k, v, kernel_options=chosen)',
    { hasUnreadOptions: true },
  ],
  ['flex_attention(q, k, v, kernel_options={**base})', { hasUnreadOptions: true }],
  [
    'torch.compile(flex_attention, mode="max-autotune")(q, k, v, block_mask=m)',
    { maxAutotune: true, hasBlockMask: true },
  ],
  [
    'flex_attention = torch.compile(flex_attention, mode="max-autotune")\nflex_attention(q, k, v)',
    { maxAutotune: true },
  ],
  [
    'class A:\n  def __init__(self):\n    self.attend = partial(torch.compile(flex_attention), kernel_options={"BLOCK_N": 16})\n  def forward(self):\n    return self.attend(q, k, v)',
    { options: { BLOCK_N: 16 } },
  ],
])('%j', (body, expected) => {
  expect(callsIn(body)).toEqual([{ ...PLAIN, ...expected }]);
});

test('other compiled functions get no tiles lens', () => {
  expect(callsIn('step = torch.compile(train)\nstep(x)\ntorch.compile(flex_attention)')).toEqual(
    [],
  );
});
