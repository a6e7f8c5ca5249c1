import type { SyntaxNode } from '@lezer/common';
import { assignmentOf, isPrimary, isSame, partsOf, statementOf } from '../../python/nodes';
import { callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Binding } from '../names';
import type { Rewrite } from './rewrite';

const OPERATORS: Partial<Record<string, string>> = { add: '+', sub: '-', mul: '*', div: '/' };
const MAY_BE_A_VIEW =
  /\.(view|view_as|reshape|transpose|permute|flatten|unflatten|squeeze|unsqueeze|expand|narrow|select|detach|get)$/;

export const outOfPlace: Rewrite<'out-of-place'> = (draft, { operation }) => {
  const operator = OPERATORS[operation];
  const updates = draft
    .onLine('UpdateStatement')
    .filter(
      (each) => typeof operator === 'string' && draft.textOf(partsOf(each)[1]) === `${operator}=`,
    );
  const calls = callsOnLine(draft).filter(({ method }) => method?.name === `${operation}_`);
  const write = only([...updates, ...calls], `${operation} in place`);
  if ('callee' in write) {
    const { node, callee, method } = write;
    const isAlone = node.parent?.name === 'ExpressionStatement';
    declineUnless(isAlone && method, `${operation}_ is part of something larger`);
    draft.insert(node.from, `${reboundName(draft, method.receiver, node)} = `);
    draft.replace({ from: callee.to - 1, to: callee.to }, '');
  } else {
    const [target, sign, value, ...more] = partsOf(write);
    declineUnless(more.length === 0, 'the right side is a tuple');
    const text =
      isPrimary(value) || value.name === 'Number' ? draft.textOf(value) : draft.operand(value);
    draft.replace(sign, `= ${reboundName(draft, target, write)} ${operator ?? ''}`);
    draft.replace(value, text);
  }
  return 'Write it out of place';
};

/** The write must be meant for this variable, and not for another tensor that shares its memory. */
function reboundName(draft: Draft, target: SyntaxNode, write: SyntaxNode): string {
  declineUnless(draft.names.isLocal(target), 'the tensor is not a local variable');
  const name = draft.textOf(target);
  const bindings = draft.names.bindingsOf(name, target).filter(({ node }) => !isSame(node, target));
  const isAlias = bindings.some((binding) => mayBeAlias(draft, binding));
  const reads = draft.names.readsOf(target);
  const hasAlias = reads.some((read) => isSame(assignmentOf(read.parent)?.value, read));
  const isReadLater = reads.some((read) => read.from >= write.to && !isOnlyWritten(draft, read));
  declineUnless(
    !isAlias && !hasAlias && isReadLater,
    'the write may be meant for another tensor as well',
  );
  return name;
}

function mayBeAlias(draft: Draft, { node, value }: Binding): boolean {
  if (!value) return !/^(ParamList|UpdateStatement)$/.test(node.parent?.name ?? '');
  if (value.name === 'CallExpression') return MAY_BE_A_VIEW.test(draft.textOf(partsOf(value)[0]));
  return /^(VariableName|MemberExpression|ConditionalExpression)$/.test(value.name);
}

/** As in `x.add_(y)` alone, whose result nothing here uses. */
function isOnlyWritten(draft: Draft, read: SyntaxNode): boolean {
  const statement = statementOf(read);
  const isLead = statement.name === 'ExpressionStatement' && statement.from === read.from;
  return isLead && /^\w+\.\w+_\(/.test(draft.textOf(statement));
}
