/** Changes how hand-written attention masks its scores. */
import type { SyntaxNode } from '@lezer/common';
import { PRECISION } from '../../model/precision';
import { isRepeatable, partsOf } from '../../python/nodes';
import { callsOnLine, operationsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import { qualify } from '../imports';
import { numberOf } from '../values';
import type { Rewrite } from './rewrite';

type Fill = Record<'scores' | 'mask' | 'value', SyntaxNode>;

/** `masked_fill`, or `torch.where` with a number on one side. */
export function fillOn(draft: Draft): Fill {
  const fills = operationsOnLine(draft, /^masked_fill_?$/, 'mask', 'value').map(
    ({ call, input }) => ({
      scores: input,
      mask: call.required('mask'),
      value: call.required('value'),
    }),
  );
  const choices = callsOnLine(draft)
    .filter(({ path }) => path === 'torch.where')
    .map((call) => {
      const names = ['condition', 'input', 'other'];
      const [mask, ...sides] = names.map((name) => call.taking(...names).required(name));
      const [scores, value] = numberOf(draft, sides[0]) === undefined ? sides : sides.reverse();
      return { scores, mask, value };
    });
  return only([...fills, ...choices], 'masked_fill or torch.where');
}

/** Not -inf, which would turn a row that is hidden whole into NaN. */
export const fillWithMinimum: Rewrite<'fill-with-minimum'> = (draft, { fill }) => {
  const { scores, value } = fillOn(draft);
  const written = numberOf(draft, value) ?? NaN;
  const isTheOne =
    fill === undefined
      ? written < -PRECISION.float16.largest
      : Math.fround(written) === Math.fround(fill);
  declineUnless(isTheOne, 'the fill is not a number that is written out');
  declineUnless(isRepeatable(scores), 'the scores have no name, and would be computed twice');
  const [finfo] = qualify(draft, value, 'torch', 'finfo');
  draft.replace(value, `${finfo}(${draft.operand(scores)}.dtype).min`);
  return "Mask with the dtype's lowest value";
};

export const keepMaskedScores: Rewrite<'keep-masked-scores'> = (draft) => {
  const { call, input } = only(operationsOnLine(draft, /^masked_fill$/), 'masked_fill');
  const isAlone = call.node.parent?.name === 'ExpressionStatement';
  declineUnless(isAlone, 'the result of masked_fill is used for something else');
  declineUnless(draft.names.isLocal(input), 'the scores are not a local variable');
  draft.insert(call.node.from, `${draft.textOf(input)} = `);
  return 'Keep the result of masked_fill';
};

export const clearNanFromMask: Rewrite<'clear-nan-from-mask'> = (draft) => {
  const products = draft.onLine('BinaryExpression').filter((node) => {
    const [left, operator, right] = partsOf(node);
    const isInfinite = [left, right].some((side) => numberOf(draft, side) === -Infinity);
    return draft.textOf(operator) === '*' && isInfinite;
  });
  const product = only(products, 'product with -inf');
  const rest = draft.text.slice(product.to, draft.lineEnd(product.to));
  declineUnless(!rest.startsWith(').nan_to_num('), 'it is cleared already');
  draft.replace(product, `(${draft.textOf(product)}).nan_to_num(nan=0.0, neginf=float("-inf"))`);
  return 'Make 0 × -inf give 0 in the mask';
};
