/** What the source says of an expression's value. */
import type { SyntaxNode } from '@lezer/common';
import type { Draft } from './draft';
import { nodesIn, partsOf } from './nodes';

/** Of a literal, or of a name that is given one once. */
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
export function mayBeNone(draft: Draft, node: SyntaxNode): boolean {
  if (node.name === 'ConditionalExpression') return mentionsNone(node);
  const name = draft.source.dottedName(node);
  const bindings = name ? draft.names.bindingsOf(name, node) : [];
  if (name && bindings.length === 0) return true;
  return bindings.some(({ value, node: target }) =>
    value
      ? value.name === 'None' || (value.name === 'ConditionalExpression' && mentionsNone(value))
      : target.parent?.name === 'ParamList',
  );
}

function mentionsNone(conditional: SyntaxNode): boolean {
  return nodesIn(conditional).some(
    ({ name, parent }) => name === 'None' && parent?.name === 'ConditionalExpression',
  );
}
