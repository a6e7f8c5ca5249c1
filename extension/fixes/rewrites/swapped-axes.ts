/** Replaces a view that is meant to swap the first two axes. */
import type { SyntaxNode } from '@lezer/common';
import { isSame, partsOf } from '../../python/nodes';
import { type Call, callsOnLine } from '../calls';
import { declineUnless } from '../declined';
import type { Draft } from '../draft';
import { callsDownstreamOf } from '../flow';
import type { Rewrite } from './rewrite';

const SIZE = /^([\w.]+)\.(?:size\((\d)\)|(?:shape|size\(\))\[(\d)\])$/;
const SHAPE = /^([\w.]+)\.(?:shape|size\(\))(?:\[0?:\d\])?$/;

/** As "x:0", for a size that is read from axis 0 of x. */
function axisOf(draft: Draft, size: SyntaxNode): string | undefined {
  const direct = SIZE.exec(draft.textOf(draft.names.valueOf(size)));
  if (direct) return `${direct[1]}:${direct.at(2) ?? direct[3]}`;
  const bindings = draft.names.bindingsOf(draft.textOf(size), size);
  const statement = bindings.length === 1 ? bindings[0].node.parent : undefined;
  if (statement?.name !== 'AssignStatement') return undefined;
  const parts = partsOf(statement).filter(({ name }) => name !== ',');
  const sign = parts.findIndex(({ name }) => name === 'AssignOp');
  const [targets, values] = [parts.slice(0, sign), parts.slice(sign + 1)];
  const position = targets.findIndex((each) => isSame(each, bindings[0].node));
  if (targets.some(({ name }) => name === '*')) return undefined;
  if (values.length === targets.length && SIZE.test(draft.textOf(values[position])))
    return axisOf(draft, values[position]);
  const tensor = values.length === 1 ? SHAPE.exec(draft.textOf(values[0]))?.[1] : undefined;
  return tensor && `${tensor}:${position}`;
}

/** Where the first two sizes of a view come from. */
function leadingAxesOf(draft: Draft, call: Call): (string | undefined)[] {
  if (!/^(view|reshape)$/.test(call.method?.name ?? '')) return [];
  return [0, 1].slice(0, call.count).map((position) => axisOf(draft, call.at(position)));
}

export const transposeNotView: Rewrite<'transpose-not-view'> = (draft) => {
  const swaps = callsOnLine(draft).filter((call) => {
    const [first, second] = leadingAxesOf(draft, call);
    return call.count === 3 && first?.endsWith(':1') && second === first.replace(/1$/, '0');
  });
  declineUnless(swaps.length > 0, 'the line has no view that swaps the first two of three axes');
  const [length, batch] = leadingAxesOf(draft, swaps[0]);
  const later = callsDownstreamOf(draft, swaps[0].node);
  const back = later.find(
    (call) => leadingAxesOf(draft, call).at(0) === batch || /_as$/.test(call.method?.name ?? ''),
  );
  const isPlain = !back || (back.count === 3 && leadingAxesOf(draft, back).at(1) === length);
  declineUnless(isPlain, 'the view back does more than swap the two axes');
  for (const call of back ? [...swaps, back] : swaps) {
    // A view of a transposed tensor may raise.
    const isViewedLater = callsDownstreamOf(draft, call.node).some(
      ({ method, node }) => method?.name === 'view' && !isSame(back?.node, node),
    );
    call.replaceMethod(`transpose(0, 1)${isViewedLater ? '.contiguous()' : ''}`);
  }
  return 'Swap the axes with transpose';
};
