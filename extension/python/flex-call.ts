/** What the source of a flex_attention call says about its tiles. */
import type { SyntaxNode } from '@lezer/common';
import type { KernelOptions, TileCall } from '../model/tiles/types';
import { enclosing, itemsOf } from './nodes';
import { PythonSource } from './syntax';

export interface WrittenCall extends Pick<TileCall, 'options' | 'maxAutotune'> {
  hasBlockMask: boolean;
  /** Some of its kernel_options are computed, and so are missing here. */
  hasUnreadOptions: boolean;
}

const POSITIONS = { block_mask: 4, kernel_options: 8 };

export function flexCallAt(text: string, offset: number): WrittenCall {
  const source = new PythonSource(text);
  const call = enclosing(source.tree.resolveInner(offset, 1), 'CallExpression');
  // In `torch.compile(flex_attention)(q, k, v)` the outer call starts at the same place.
  const outer = call?.parent?.name === 'CallExpression' ? call.parent : call;
  const makers = outer ? [outer, ...makersOf(outer.firstChild, source)] : [];
  const argument = (name: keyof typeof POSITIONS): SyntaxNode | undefined =>
    makers
      .map((each) => argumentOf(each, name, source, each === outer ? POSITIONS[name] : -1))
      .find(Boolean);
  const isGiven = (node?: SyntaxNode): node is SyntaxNode =>
    node !== undefined && node.name !== 'None';
  const written = argument('kernel_options');
  const entries = isGiven(written) ? entriesOf(source.valueOf(written), source) : [];
  return {
    options: Object.fromEntries(entries.filter((entry) => entry !== undefined)),
    hasUnreadOptions: entries.includes(undefined),
    hasBlockMask: isGiven(argument('block_mask')),
    maxAutotune: makers.slice(1).some((each) => /max.autotune/.test(source.textOf(each))),
  };
}

/** The calls of torch.compile and partial that a function came through. */
function makersOf(callee: SyntaxNode | null, source: PythonSource, depth = 4): SyntaxNode[] {
  const maker = callee && source.valueOf(callee);
  if (maker?.name !== 'CallExpression' || depth === 0) return [];
  return [
    maker,
    ...makersOf(itemsOf(maker.getChild('ArgList')).at(0)?.[0] ?? null, source, depth - 1),
  ];
}

function argumentOf(
  call: SyntaxNode,
  name: string,
  source: PythonSource,
  position: number,
): SyntaxNode | undefined {
  return itemsOf(call.getChild('ArgList'))
    .find((item, at) => (item.length === 3 ? source.textOf(item[0]) === name : at === position))
    ?.at(-1);
}

type Entry = [string, KernelOptions[string]];

/** An entry that is not a literal is undefined. */
function entriesOf(node: SyntaxNode, source: PythonSource): (Entry | undefined)[] {
  const isDict = node.name === 'CallExpression' && source.dottedName(node.firstChild) === 'dict';
  if (!isDict && node.name !== 'DictionaryExpression') return [undefined];
  return itemsOf(isDict ? node.getChild('ArgList') : node).map((item) => {
    if (item.length !== 3) return undefined;
    const key = isDict ? source.textOf(item[0]) : literalOf(item[0], source);
    const value = literalOf(item[2], source);
    return typeof key === 'string' && value !== undefined ? [key, value] : undefined;
  });
}

function literalOf(written: SyntaxNode, source: PythonSource): Entry[1] | undefined {
  const node = source.valueOf(written);
  const text = source.textOf(node);
  if (node.name === 'Boolean') return text === 'True';
  if (node.name === 'Number')
    return /^[\d_]+$/.test(text) ? Number(text.replaceAll('_', '')) : undefined;
  return node.name === 'String' ? /^(["'])(\w*)\1$/.exec(text)?.[2] : undefined;
}
