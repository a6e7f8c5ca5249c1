/** Finds the call that made a layer, also where the layer comes from a list of equal ones. */
import type { SyntaxNode } from '@lezer/common';
import { itemsOf, partsOf } from '../python/nodes';
import { Call } from './calls';
import type { Draft } from './draft';

export function makerOf(draft: Draft, layer: SyntaxNode): Call | undefined {
  const made = draft.names.valueOf(layer);
  if (made.name === 'CallExpression') return new Call(draft, made);
  const isItem = made.name === 'MemberExpression' && made.lastChild?.name === 'Subscript';
  const list = isItem ? partsOf(made)[0] : loopedOver(draft, made);
  return list && itemMakerOf(draft, list);
}

/** For a loop's variable, the list that it comes from, also through `zip` or `enumerate`. */
function loopedOver(draft: Draft, variable: SyntaxNode): SyntaxNode | undefined {
  const bindings = draft.names.bindingsOf(draft.textOf(variable), variable);
  const loop = bindings.length === 1 ? bindings[0].node.parent : undefined;
  if (loop?.name !== 'ForStatement') return undefined;
  const parts = partsOf(loop).filter(({ name }) => name !== ',');
  const keyword = parts.findIndex(({ name }) => name === 'in');
  const [targets, source] = [parts.slice(1, keyword), parts[keyword + 1]];
  if (targets.length === 1) return source;
  if (source.name !== 'CallExpression') return undefined;
  const call = new Call(draft, source);
  const position = targets.findIndex(({ from }) => from === bindings[0].node.from);
  if (call.path === 'zip') return call.at(position);
  return call.path === 'enumerate' && position === 1 ? call.at(0) : undefined;
}

/** Reads `nn.ModuleList(Layer(…) for …)`, with or without brackets. */
function itemMakerOf(draft: Draft, list: SyntaxNode): Call | undefined {
  const made = draft.names.valueOf(list);
  if (made.name !== 'CallExpression' || new Call(draft, made).path !== 'torch.nn.ModuleList')
    return undefined;
  const given = itemsOf(made.getChild('ArgList')).at(0) ?? [];
  const isBracketed = given.length === 1 && given[0].name.endsWith('ComprehensionExpression');
  const parts = isBracketed ? partsOf(given[0]).slice(1) : given;
  const isRepeated = parts.at(1)?.name === 'for' && parts[0].name === 'CallExpression';
  return isRepeated ? new Call(draft, parts[0]) : undefined;
}
