import type { SyntaxNode } from '@lezer/common';
import { formatOptions } from '../../text/tiles/describe';
import { flexCallAt } from '../../python/flex-call';
import { Call, callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

const PARAMETERS = [
  ...['query', 'key', 'value', 'score_mod', 'block_mask'],
  ...['scale', 'enable_gqa', 'return_lse', 'kernel_options'],
];

export const kernelOptions: Rewrite<'kernel-options'> = (draft, { options }) => {
  const calls = callsOnLine(draft).filter(({ callee }) => isFlex(draft, callee));
  const call = only(calls, 'call of flex_attention').taking(...PARAMETERS);
  const given = call.given('kernel_options');
  const isWrittenOut =
    !given ||
    (!draft.source.dottedName(given) && !flexCallAt(draft.text, call.node.from).hasUnreadOptions);
  declineUnless(isWrittenOut, 'its kernel_options are made elsewhere');
  call.set('kernel_options', formatOptions(options).replace('kernel_options=', ''));
  return 'Use tiles that fit';
};

/** Not through `partial`, which may move the arguments along. */
function isFlex(draft: Draft, callee: SyntaxNode, isCompiled = false): boolean {
  const value = draft.names.valueOf(callee);
  if (value.name !== 'CallExpression')
    return draft.names.pathOf(value) === 'torch.nn.attention.flex_attention.flex_attention';
  const maker = new Call(draft, value, ['model']);
  return (
    !isCompiled && maker.path === 'torch.compile' && isFlex(draft, maker.required('model'), true)
  );
}
