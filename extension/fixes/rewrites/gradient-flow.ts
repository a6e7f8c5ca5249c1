/** Lets gradients reach weights that were cut off from them. */
import type { SyntaxNode } from '@lezer/common';
import { partsOf } from '../../python/nodes';
import { callsAroundLine, callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

const CHECKPOINT = /^torch\.utils\.checkpoint\.checkpoint(_sequential)?$/;

export const nonReentrantCheckpoint: Rewrite<'non-reentrant-checkpoint'> = (draft) => {
  const found = only(
    callsAroundLine(draft).filter(({ path = '' }) => CHECKPOINT.test(path)),
    'call of checkpoint',
  );
  const call = found.path?.endsWith('_sequential')
    ? found.taking('functions', 'segments', 'input', 'use_reentrant')
    : found;
  const flag = call.given('use_reentrant');
  declineUnless((flag?.name ?? 'Boolean') === 'Boolean', 'use_reentrant is computed');
  call.set('use_reentrant', 'False');
  return 'Pass use_reentrant=False';
};

export const dropDetach: Rewrite<'drop-detach'> = (draft) => {
  const calls = callsOnLine(draft)
    .filter(({ method, count }) => method?.name === 'detach' && count === 0)
    .map(({ node, callee }) => ({ node, member: callee }));
  const reads = draft.nodes
    .filter((node) => node.to > draft.line.from && node.to <= draft.line.to && isData(draft, node))
    .map((node) => ({ node, member: node }));
  const { node, member } = only([...calls, ...reads], '.detach() or .data');
  const rest = draft.text.slice(node.to, draft.lineEnd(node.to));
  const isWritten = /^(\[.*\])?\s*[-+*/]?=(?!=)|^\.\w+_\(/.test(rest);
  declineUnless(!isWritten, 'the detached tensor is written to');
  const text = draft.text.slice(partsOf(member)[1].from, node.to);
  draft.replace({ from: partsOf(member)[0].to, to: node.to }, '');
  return `Remove ${text.replace(/\s/g, '')}`;
};

/** `self.data` and `torch.utils.data` are no tensor's. */
function isData(draft: Draft, node: SyntaxNode): boolean {
  const { lastChild } = node;
  return (
    lastChild?.name === 'PropertyName' &&
    draft.textOf(lastChild) === 'data' &&
    draft.textOf(node) !== 'self.data' &&
    !draft.names.pathOf(node)
  );
}
