/** Follows a value through the statements of one function. */
import type { SyntaxNode } from '@lezer/common';
import { bodyOf, isSame, nodesIn, partsOf, statementOf } from '../python/nodes';
import { Call } from './calls';
import type { Draft } from './draft';

/** What a variable was last given, if that was earlier in the same block. */
export function lastValueOf(draft: Draft, variable: SyntaxNode): SyntaxNode | undefined {
  const statement = statementOf(variable);
  const { value } =
    draft.names
      .bindingsOf(draft.textOf(variable), variable)
      .findLast(({ node }) => node.to < statement.from) ?? {};
  const block = value && statementOf(value).parent;
  return block && isSame(statement.parent, block) ? value : undefined;
}

/** The later calls in its function that are given something computed from `origin`. */
export function callsDownstreamOf(draft: Draft, origin: SyntaxNode): Call[] {
  const body = bodyOf(origin);
  const derived = new Set<string>();
  const isDerived = (node: SyntaxNode): boolean =>
    nodesIn(node).some(
      (each) => isSame(each, origin) || derived.has(draft.source.dottedName(each) ?? ''),
    );
  const calls: Call[] = [];
  // By where they end, so that a statement comes after the calls in it.
  const later = nodesIn(body)
    .filter((node) => node.to >= origin.to && isSame(bodyOf(node), body))
    .reverse()
    .sort((a, b) => a.to - b.to);
  for (const node of later) {
    if (node.name === 'CallExpression' && node.to > origin.to && isDerived(node))
      calls.push(new Call(draft, node));
    if (!/^(Assign|Update)Statement$/.test(node.name)) continue;
    const parts = partsOf(node);
    const sign = parts.findLastIndex(({ name }) => /^(Assign|Update)Op$/.test(name));
    const isFromOrigin = parts.slice(sign + 1).some(isDerived);
    for (const name of parts.slice(0, sign).flatMap((each) => draft.source.dottedName(each) ?? []))
      if (isFromOrigin) derived.add(name);
      else if (node.name === 'AssignStatement') derived.delete(name);
  }
  return calls;
}
