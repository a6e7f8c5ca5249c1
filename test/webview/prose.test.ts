import fc from 'fast-check';
import { expect, test } from 'vitest';
import { spansOf } from '../../extension/text/code-spans';

const marked = (text: string) =>
  spansOf(text)
    .map(({ kind, text }) => ({ text, code: `\`${text}\``, number: `<${text}>` })[kind])
    .join('');

test.each([
  'Pass `attn_mask=causal_lower_right(q.size(-2), k.size(-2))` in place of `is_causal=True`.',
  'Scores reach <8.8e6>, the error is <2.8e-7>, and the fill is <-1e9> or <-inf>.',
  'Call `.contiguous()` on it (or `grad_output.clone()`), and run with `--cpu`. Then half-precision is fine.',
  'Set `kernel_options={"BLOCK_M": 64}` in `layers.0.attn`, at 0.5 of the steps 1-3.',
  'It is `-sum(exp(sink - logsumexp) * (grad_out * out).sum(-1))`, over all queries.',
])('%s', (expected) => {
  expect(marked(expected.replace(/[`<>]/g, ''))).toBe(expected);
});

test('no character is lost', () => {
  const text = fc.string({ unit: fc.constantFrom(...'ae_.=()[]{}-1 "~'.split('')) });
  fc.assert(
    fc.property(
      text,
      (given) =>
        spansOf(given)
          .map((span) => span.text)
          .join('') === given,
    ),
    { seed: 1 },
  );
});
