/** Changes how hand-written attention normalises its scores. */
import type { SyntaxNode } from '@lezer/common';
import {
  assignmentOf,
  isSame,
  nextStatement,
  partsOf,
  withoutParentheses,
} from '../../python/nodes';
import { Call, type Operation, operationOf, operationsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import { numberOf } from '../values';
import type { Rewrite } from './rewrite';

const UNKNOWN_PRODUCT = 'the product of the weights with v cannot be found';

/** The axis that the product with v sums over is the keys', whatever the layout. */
export const softmaxOverKeys: Rewrite<'softmax-over-keys'> = (draft) => {
  const { call } = only(operationsOnLine(draft, /^softmax$/, 'dim'), 'softmax');
  const dim = summedAxisOf(draft, call.node);
  call.set('dim', String(dim));
  return `Take the softmax over dim=${dim}, the keys`;
};

function summedAxisOf(draft: Draft, weights: SyntaxNode): number {
  const { parent } = weights;
  declineUnless(parent, UNKNOWN_PRODUCT);
  if (parent.name === 'ParenthesizedExpression') return summedAxisOf(draft, parent);
  const assignment = assignmentOf(parent);
  if (assignment) return summedAxisOf(draft, nextRead(draft, assignment.target, parent));
  if (parent.name === 'BinaryExpression') {
    const [left, operator] = partsOf(parent);
    declineUnless(draft.textOf(operator) === '@', UNKNOWN_PRODUCT);
    return isSame(left, weights) ? -1 : -2;
  }
  declineUnless(parent.parent?.name === 'CallExpression', UNKNOWN_PRODUCT);
  const user = new Call(draft, parent.parent);
  if (/drop(out)?$/i.test(draft.textOf(user.callee))) return summedAxisOf(draft, user.node);
  if (user.path === 'torch.einsum') return summedInEinsum(draft, user, weights);
  const product = operationOf(user, /^(matmul|bmm|mm)$/).at(0);
  declineUnless(product, UNKNOWN_PRODUCT);
  return isSame(product.input, weights) ? -1 : -2;
}

/** In the same block, so that it is sure to be of this value. */
function nextRead(draft: Draft, variable: SyntaxNode, statement: SyntaxNode): SyntaxNode {
  const read = draft.names.readsOf(variable).find(({ from }) => from >= statement.to);
  declineUnless(read && read.to <= (statement.parent?.to ?? 0), UNKNOWN_PRODUCT);
  return read;
}

function summedInEinsum(draft: Draft, call: Call, weights: SyntaxNode): number {
  const [equation, first] = [call.at(0), call.at(1)];
  const terms = /^["'](\w+),(\w+)->(\w+)["']$/.exec(draft.textOf(equation).replaceAll(' ', ''));
  declineUnless(terms, UNKNOWN_PRODUCT);
  const own = terms[isSame(first, weights) ? 1 : 2].split('');
  const summed = own.filter((letter) => !terms[3].includes(letter));
  declineUnless(summed.length === 1, UNKNOWN_PRODUCT);
  return own.indexOf(summed[0]);
}

export const useSoftmax: Rewrite<'use-softmax'> = (draft) => {
  const { exp, sum, division, isLastUse } = normalisationOn(draft);
  const keepdim = sum.given('keepdim');
  declineUnless(keepdim && draft.textOf(keepdim) === 'True', 'the sum does not keep its axis');
  declineUnless(isLastUse, 'the exponentials are used for something else as well');
  const dim = sum.required('dim');
  declineUnless(
    numberOf(draft, dim) !== undefined,
    "the sum's axis is not a number that is written out",
  );
  const weights = `${draft.operand(exp.input)}.softmax(dim=${draft.textOf(dim)})`;
  draft.replace(
    { from: exp.from, to: division.value.to },
    `${draft.textOf(division.target)} = ${weights}`,
  );
  return 'Use softmax, which subtracts the maximum';
};

export const keepSummedAxis: Rewrite<'keep-summed-axis'> = (draft) => {
  normalisationOn(draft).sum.set('keepdim', 'True');
  return 'Sum with keepdim=True';
};

/** `w = exp(scores)`, and in the next statement `p = w / w.sum(…)`. */
function normalisationOn(draft: Draft): {
  /** `from` is where its statement starts. */
  exp: Operation & { from: number };
  sum: Call;
  division: Record<'target' | 'value', SyntaxNode>;
  isLastUse: boolean;
} {
  const reason = 'the next statement does not just divide the exponentials by their sum';
  const exp = only(operationsOnLine(draft, /^exp$/), 'exp');
  const statement = exp.call.node.parent;
  const exponentials = assignmentOf(statement)?.target;
  const division = statement && assignmentOf(nextStatement(statement));
  declineUnless(statement && exponentials?.name === 'VariableName' && division, reason);
  const parts = partsOf(withoutParentheses(division.value));
  const name = draft.textOf(exponentials);
  const isDivision =
    parts.length === 3 && draft.textOf(parts[0]) === name && draft.textOf(parts[1]) === '/';
  declineUnless(isDivision && parts[2].name === 'CallExpression', reason);
  const sum = operationOf(new Call(draft, parts[2]), /^sum$/, 'dim', 'keepdim').at(0);
  declineUnless(sum && draft.textOf(sum.input) === name, reason);
  const isLastUse =
    draft.textOf(division.target) === name || draft.names.readsOf(exponentials).length === 2;
  return { exp: { ...exp, from: statement.from }, sum: sum.call, division, isLastUse };
}
