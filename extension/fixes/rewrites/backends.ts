/** Changes which backends scaled_dot_product_attention may use. */
import type { SyntaxNode } from '@lezer/common';
import { enclosing, itemsOf, nodesIn, statementOf } from '../../python/nodes';
import { Call, callsOnLine } from '../calls';
import { declineUnless } from '../declined';
import type { Draft } from '../draft';
import { qualify } from '../imports';
import type { Rewrite } from './rewrite';

const MODULE = 'torch.nn.attention';
const SIMPLE = /^(Assign|Update|Expression|Return)Statement$/;

/** The innermost `sdpa_kernel` block around a node, in the same function. */
function choiceAround(draft: Draft, node: SyntaxNode): Call | undefined {
  const block = enclosing(node, 'WithStatement', 'FunctionDefinition', 'LambdaExpression');
  if (block?.name !== 'WithStatement') return undefined;
  const own = block
    .getChildren('CallExpression')
    .map((each) => new Call(draft, each, ['backends']))
    .findLast(({ path }) => path === `${MODULE}.sdpa_kernel`);
  return own ?? choiceAround(draft, block);
}

function firstCallOn(draft: Draft): SyntaxNode {
  const call = callsOnLine(draft).at(0);
  declineUnless(call, 'the line has no call');
  return call.node;
}

export const allowMath: Rewrite<'allow-math'> = (draft) => {
  const backends = choiceAround(draft, firstCallOn(draft))?.required('backends');
  declineUnless(backends, 'the sdpa_kernel that chooses the backends is not in this function');
  const value = draft.names.valueOf(backends);
  const isList = value.name === 'ArrayExpression';
  const isOne = draft.names.pathOf(value)?.startsWith(`${MODULE}.SDPBackend.`);
  declineUnless(isList || isOne, 'the backends are not written out');
  declineUnless(!/\bMATH\b/.test(draft.textOf(value)), 'the math backend is allowed already');
  const math = `${qualify(draft, backends, MODULE, 'SDPBackend')[0]}.MATH`;
  const last = backends.name === 'ArrayExpression' ? itemsOf(backends).flat().at(-1) : undefined;
  if (last) draft.insert(last.to, `, ${math}`);
  else draft.replace(backends, `[${isList ? '*' : ''}${draft.textOf(backends)}, ${math}]`);
  return 'Allow the math backend';
};

export const runOnMath: Rewrite<'run-on-math'> = (draft) => {
  const statement = statementOf(firstCallOn(draft));
  const [indent, text] = [draft.indentOf(statement), draft.textOf(statement)];
  const isAlone = SIMPLE.test(statement.name) && statement.parent?.name !== 'StatementGroup';
  declineUnless(
    indent !== undefined && isAlone,
    'the call is not in a simple statement with a line of its own',
  );
  declineUnless(
    !choiceAround(draft, statement),
    'an sdpa_kernel around it has chosen the backends',
  );
  const nodes = nodesIn(statement);
  // Each of these runs after the block has been left.
  const isDeferred = nodes.some(({ name }) => /^(Lambda|Comprehension|Yield)/.test(name));
  declineUnless(
    !isDeferred && !text.includes('checkpoint'),
    'the call may run later, outside the block',
  );
  const hasLongString = nodes.some(
    (node) => node.name.endsWith('String') && draft.textOf(node).includes('\n'),
  );
  declineUnless(!hasLongString, 'indenting it would change a string');
  const [backend, kernel] = qualify(draft, statement, MODULE, 'SDPBackend', 'sdpa_kernel');
  const step = /:\n+(\t| {1,8})\S/.exec(draft.text)?.[1] ?? '    ';
  draft.insert(statement.from, `with ${kernel}(${backend}.MATH):\n${indent}${step}`);
  for (const { index } of text.matchAll(/\n(?=.)/g)) draft.insert(statement.from + index + 1, step);
  return 'Run this statement on the math backend';
};
