/** What the source says of an expression's value. */
import type { SyntaxNode } from '@lezer/common';
import { partsOf, withoutParentheses } from '../python/nodes';
import type { Draft } from './draft';
import { LONGEST_CHAIN } from './names';

/** The value of a number literal, or of a name that is assigned one once. */
export function numberOf(draft: Draft, written: SyntaxNode): number | undefined {
  const node = draft.names.valueOf(written);
  const isNegated = node.name === 'UnaryExpression' && draft.textOf(node).startsWith('-');
  const size = unsignedOf(draft, draft.names.valueOf(isNegated ? partsOf(node)[1] : node));
  return size && isNegated ? -size : size;
}

function unsignedOf(draft: Draft, node: SyntaxNode): number | undefined {
  const text = draft.textOf(node);
  if (node.name === 'Number') return Number(text.replaceAll('_', ''));
  if (/^(math|torch|numpy)\.inf$/.test(draft.names.pathOf(node) ?? '')) return Infinity;
  const sign = /^float\(\s*["'](-?)inf(inity)?["']\s*\)$/i.exec(text)?.[1];
  return sign === undefined ? undefined : Number(`${sign}Infinity`);
}

/** A run shows only the paths that it took. A parameter or an attribute may be None on another. */
export function mayBeNone(draft: Draft, written: SyntaxNode, depth = LONGEST_CHAIN): boolean {
  const node = withoutParentheses(written);
  if (node.name === 'None' || depth === 0) return true;
  const follow = (each: SyntaxNode): boolean => mayBeNone(draft, each, depth - 1);
  if (node.name === 'ConditionalExpression') {
    const [chosen, , , , otherwise] = partsOf(node);
    return follow(chosen) || follow(otherwise);
  }
  const name = draft.source.dottedName(node);
  if (!name) return false;
  const bindings = draft.names.bindingsOf(name, node);
  return (
    bindings.length === 0 ||
    bindings.some(({ value, node: { parent } }) =>
      value ? follow(value) : parent?.name === 'ParamList',
    )
  );
}
