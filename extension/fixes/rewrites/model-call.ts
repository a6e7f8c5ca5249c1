/** Changes the attention_mask that a whole model is called with. */
import { Call, callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

const MASK = 'attention_mask';
/** A name, its items and attributes, and a move to another device. */
const CHEAP_INPUT = /^[\w.]+(\[[^()]*\]|\.\w+|\.(to|cuda)\([\w., "':=]*\))*$/;

export const passAttentionMask: Rewrite<'pass-attention-mask'> = (draft, { input, paddingId }) => {
  const calls = callsOnLine(draft).filter((call) => call.count > 0);
  const named = calls.filter((call) => call.hasKeyword(input));
  const call = only(
    named.length > 0 ? named : calls.filter((each) => mayRunModel(draft, each)),
    'call of a model',
  ).taking(named.length > 0 ? '' : input);
  // The second parameter is the mask in some models, and not in others.
  declineUnless(call.positionalCount <= 1, 'the call has other arguments by position');
  declineUnless(!call.given(MASK), `the call is given ${MASK} already`);
  const ids = draft.textOf(call.required(input));
  declineUnless(CHEAP_INPUT.test(ids), 'the input has no name, and would be computed twice');
  call.set(MASK, `${ids} != ${paddingId}`);
  return `Pass ${MASK}`;
};

/** It is not a function, a loss or a tensor's method. */
function mayRunModel(draft: Draft, { path, method, callee }: Call): boolean {
  if (path) return false;
  if (method && draft.textOf(method.receiver) !== 'self')
    return ['forward', 'generate'].includes(method.name);
  const made = draft.names.valueOf(callee);
  if (made.name === 'CallExpression') return !new Call(draft, made).path?.endsWith('Loss');
  return !draft.names
    .bindingsOf(draft.textOf(callee), callee)
    .some(({ node }) => node.parent?.name === 'FunctionDefinition');
}

export const dropAttentionMask: Rewrite<'drop-attention-mask'> = (draft, { disablesCache }) => {
  const call = only(
    callsOnLine(draft).filter((each) => each.hasKeyword(MASK)),
    `call with ${MASK}`,
  );
  const cache = disablesCache ? call.argument('use_cache') : undefined;
  if (cache && draft.textOf(cache.value) !== 'False') call.set('use_cache', 'False');
  call.replaceArgument(MASK, disablesCache && !cache ? 'use_cache=False' : '');
  return `Leave out ${MASK}${disablesCache ? ', and pass use_cache=False' : ''}`;
};
