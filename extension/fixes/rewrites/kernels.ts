/** Changes a script's own kernel: its autograd.Function, or its launch. */
import type { SyntaxNode } from '@lezer/common';
import { parametersOf, partsOf } from '../../python/nodes';
import { callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

const LONG_NAMES: Partial<Record<string, string>> = { q: 'query', k: 'key', v: 'value' };

export const contiguousGradient: Rewrite<'contiguous-gradient'> = (draft) => {
  const backward = only(draft.onLine('FunctionDefinition'), 'function');
  const parameters = parametersOf(backward);
  declineUnless(parameters.length === 2, 'backward takes more than one gradient');
  return beginWithContiguous(draft, backward, [draft.textOf(parameters[1])]);
};

export const contiguousInputs: Rewrite<'contiguous-inputs'> = (draft, { tensors }) => {
  const forward = only(draft.onLine('FunctionDefinition'), 'function');
  const parameters = parametersOf(forward).map((each) => draft.textOf(each));
  // With setup_context there is no ctx, and backward gets the inputs as they came.
  declineUnless(parameters[0] === 'ctx', 'forward does not save its own inputs');
  const names = tensors.map((role) => {
    const name = parameters.find((each) => [role, LONG_NAMES[role]].includes(each.toLowerCase()));
    declineUnless(name, `forward has no parameter named ${role}`);
    return name;
  });
  return beginWithContiguous(draft, forward, names);
};

function beginWithContiguous(draft: Draft, definition: SyntaxNode, names: string[]): string {
  const statements = partsOf(definition.getChild('Body') ?? definition).slice(1);
  const first = statements.find((each, at) => at > 0 || each.firstChild?.name !== 'String');
  const indent = first && draft.indentOf(first);
  declineUnless(first && indent !== undefined, 'the function is written on one line');
  const copy = `${names.join(', ')} = ${names.map((name) => `${name}.contiguous()`).join(', ')}`;
  declineUnless(!draft.textOf(definition).includes(copy), 'the function does so already');
  // Above the comments, which are about the statement under them.
  let start = first;
  while (start.prevSibling?.name === 'Comment' && draft.indentOf(start.prevSibling) !== undefined)
    start = start.prevSibling;
  draft.insert(draft.lineStart(start.from), `${indent}${copy}\n`);
  return `Make ${names.join(', ')} contiguous in the kernel`;
}

/**
 * For a launch inside a library, the finding has the user's calling line, which may be
 * `layers[0](x)`.
 */
export const numStages: Rewrite<'num-stages'> = (draft, { kernel, stages }) => {
  const launches = callsOnLine(draft).filter(({ callee }) => {
    if (callee.name !== 'MemberExpression' || !draft.textOf(callee).endsWith(']')) return false;
    const launched = draft.names.valueOf(partsOf(callee)[0]);
    const name = draft.names.pathOf(launched) ?? draft.source.dottedName(launched);
    return name?.split('.').at(-1) === kernel;
  });
  only(launches, `launch of ${kernel}`).set('num_stages', String(stages));
  return `Launch with num_stages=${stages}`;
};
