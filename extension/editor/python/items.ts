import type { SyntaxNode } from '@lezer/common';
import { childrenOf } from './syntax';

const PUNCTUATION = ['(', ')', '[', ']', '{', '}', 'Comment'];

/** The tokens between the commas of an argument list, a list or a dictionary. */
export function itemsOf(list: SyntaxNode | null): SyntaxNode[][] {
  const items: SyntaxNode[][] = [[]];
  for (const token of list ? childrenOf(list) : []) {
    if (token.name === ',') items.push([]);
    else if (!PUNCTUATION.includes(token.name)) items[items.length - 1].push(token);
  }
  return items.filter((item) => item.length > 0);
}
