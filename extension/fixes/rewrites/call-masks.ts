/** Changes the mask or bias that an attention call is given. */
import type { SyntaxNode } from '@lezer/common';
import { isRepeatable, partsOf, withoutParentheses } from '../../python/nodes';
import { attentionCallOn, sdpaCallOn } from '../attention-call';
import { Call, type Operation, operationOf, operationsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import { lastValueOf } from '../flow';
import { qualify } from '../imports';
import { LONGEST_CHAIN } from '../names';
import { mayBeNone, numberOf } from '../values';
import { fillOn } from './fills';
import type { Rewrite } from './rewrite';

/** A layer joins its masks before the run sees them, so it cannot tell which of two is at fault. */
function maskOn(draft: Draft): { mask: SyntaxNode; kind: string } {
  const { call, kind, parameters } = attentionCallOn(draft);
  const names = parameters.filter((name) => /mask|bias/.test(name));
  const masks = names.flatMap((name) => call.given(name) ?? []);
  return { mask: only(masks, 'mask argument'), kind };
}

function replaceUnlessNone(draft: Draft, mask: SyntaxNode, text: string): void {
  if (!mayBeNone(draft, mask)) {
    draft.replace(mask, text);
    return;
  }
  declineUnless(draft.source.dottedName(mask), 'the mask may be None');
  draft.replace(mask, `None if ${draft.textOf(mask)} is None else ${text}`);
}

export const invertMask: Rewrite<'invert-mask'> = (draft, { of, isBoolean }) => {
  if (of === 'fill') {
    const { mask } = fillOn(draft);
    draft.replace(mask, inverseOf(draft, mask));
  } else {
    const { mask, kind } = maskOn(draft);
    const isKnown = kind === 'layer' ? looksBoolean(draft, mask) : isBoolean;
    declineUnless(isKnown, 'the mask may not be boolean');
    replaceUnlessNone(draft, mask, inverseOf(draft, mask));
  }
  return 'Invert the mask';
};

function inverseOf(draft: Draft, mask: SyntaxNode): string {
  const parts = partsOf(withoutParentheses(mask));
  const texts = parts.map((part) => draft.textOf(part));
  const isOnOneLine = !draft.textOf(mask).includes('\n');
  if (isOnOneLine && texts.length === 2 && texts[0] === '~') return texts[1];
  if (isOnOneLine && texts.length === 3 && ['==', '!='].includes(texts[1]))
    return `${texts[0]} ${texts[1] === '==' ? '!=' : '=='} ${texts[2]}`;
  return `~${draft.operand(mask)}`;
}

function looksBoolean(draft: Draft, written: SyntaxNode, depth = LONGEST_CHAIN): boolean {
  const node = draft.names.valueOf(written);
  if (depth === 0) return false;
  // A layer takes no integers, and floats have no bitwise operators.
  if (node.getChild('CompareOp') ?? node.getChild('BitOp')) return true;
  if (node.name === 'MemberExpression' && node.lastChild?.name !== 'PropertyName')
    return looksBoolean(draft, partsOf(node)[0], depth - 1);
  if (node.name !== 'CallExpression') return false;
  const call = new Call(draft, node);
  const dtype = call.given('dtype');
  if (dtype) return draft.names.pathOf(dtype) === 'torch.bool';
  const kept = operationOf(call, /^(tril|triu|unsqueeze|expand|repeat|repeat_interleave)$/).at(0);
  if (kept) return looksBoolean(draft, kept.input, depth - 1);
  return operationOf(call, /^(bool|eq|ne|logical_\w+)$/).length > 0;
}

export const booleanMask: Rewrite<'boolean-mask'> = (draft, { visible }) => {
  const { mask, kind } = maskOn(draft);
  declineUnless(kind === 'sdpa' || kind === 'layer', 'this function takes no boolean mask');
  // True means "attend" to the function, and "hide" to a layer.
  const isOneTrue = (kind === 'sdpa') === (visible === 1);
  replaceUnlessNone(draft, mask, `${draft.operand(mask)}${isOneTrue ? '.bool()' : ' == 0'}`);
  return 'Pass the mask as booleans';
};

export const dropFiniteFill: Rewrite<'drop-finite-fill'> = (draft) => {
  const mask = sdpaCallOn(draft).required('attn_mask');
  replaceUnlessNone(draft, mask, `${draft.operand(mask)} == 0`);
  return 'Pass the mask as booleans, so that empty rows give zeros';
};

export const interleaveMask: Rewrite<'interleave-mask'> = (draft) => {
  const here = operationsOnLine(draft, /^repeat$/);
  const { call, input } = only(here.length > 0 ? here : repeatBehindMask(draft), 'repeat');
  const [heads, ...rest] = [0, 1, 2].map((position) => call.at(position));
  const isAlongBatch = call.count === 3 && rest.every((each) => numberOf(draft, each) === 1);
  declineUnless(isAlongBatch, 'repeat does more than spread the mask over the heads');
  // Not dim=0: repeat gives a new axis to a mask that has too few, and this should then raise.
  draft.replace(
    call.node,
    `${draft.textOf(input)}.repeat_interleave(${draft.textOf(heads)}, dim=-3)`,
  );
  return 'Spread the mask with repeat_interleave';
};

/** A layer reshapes its mask, so the run names the layer's line as the one that made it. */
function repeatBehindMask(draft: Draft): Operation[] {
  const { mask } = maskOn(draft);
  const value = lastValueOf(draft, mask);
  return value?.name === 'CallExpression' ? operationOf(new Call(draft, value), /^repeat$/) : [];
}

export const padBias: Rewrite<'pad-bias'> = (draft, { isPermuted }) => {
  const { mask, kind } = maskOn(draft);
  declineUnless(kind !== 'layer', 'the layer copies the bias before it uses it');
  declineUnless(isRepeatable(mask), 'the bias has no name, and would be computed three times');
  const [pad] = qualify(draft, mask, 'torch.nn.functional', 'pad');
  const width = `${draft.operand(mask)}.size(-1)`;
  const bias = isPermuted ? `${draft.operand(mask)}.contiguous()` : draft.textOf(mask);
  // Always pad, since a view of an aligned width may still start at a misaligned offset.
  replaceUnlessNone(draft, mask, `${pad}(${bias}, (0, 8 - ${width} % 8))[..., : ${width}]`);
  return "Pad the bias's rows to a multiple of 8";
};

export const causalLowerRight: Rewrite<'causal-lower-right'> = (draft) => {
  const call = sdpaCallOn(draft);
  const [flag, mask] = [call.argument('is_causal'), call.argument('attn_mask')];
  declineUnless(flag && draft.textOf(flag.value) !== 'False', 'the call is not given is_causal');
  declineUnless(!call.given('attn_mask'), 'the call may be given a mask as well');
  const inputs = [call.required('query'), call.required('key')];
  declineUnless(inputs.every(isRepeatable), 'q or k has no name, and would be computed twice');
  const [maker] = qualify(draft, call.node, 'torch.nn.attention.bias', 'causal_lower_right');
  const corner = `${maker}(${inputs.map((each) => `${draft.operand(each)}.size(-2)`).join(', ')})`;
  const isAlways = flag.value.name === 'Boolean';
  const text = isAlways ? corner : `${corner} if ${draft.operand(flag.value)} else None`;
  if (mask) {
    draft.replace(mask.value, text);
    draft.replace(flag.value, 'False');
  } else draft.replace(flag, `attn_mask=${text}`);
  return 'Align the causal mask to the bottom right';
};
