/** Keeps a position from reading later ones. */
import type { SyntaxNode } from '@lezer/common';
import { isRepeatable, itemsOf, withoutParentheses } from '../../python/nodes';
import { type AttentionCall, attentionCallOn, layerMadeBy } from '../attention-call';
import { Call, callsAroundLine, callsOnLine, operationOf } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import { lastValueOf } from '../flow';
import { qualify } from '../imports';
import { makerOf } from '../layer-maker';
import { numberOf } from '../values';
import type { Rewrite } from './rewrite';

/** The position of batch_first among each layer's parameters. */
const BATCH_FIRST: Partial<Record<string, number>> = {
  MultiheadAttention: 8,
  TransformerEncoderLayer: 6,
  TransformerDecoderLayer: 6,
};

export const makeCausal: Rewrite<'make-causal'> = (draft) => {
  const found = attentionCallOn(draft);
  if (found.kind === 'layer') return maskLayer(draft, found);
  const { call, kind } = found;
  declineUnless(kind === 'sdpa', 'the line does not call scaled_dot_product_attention itself');
  declineUnless(!call.given('attn_mask'), 'the call may be given a mask');
  const flag = call.given('is_causal');
  declineUnless((flag?.name ?? 'Boolean') === 'Boolean', 'is_causal is computed');
  call.set('is_causal', 'True');
  return 'Pass is_causal=True';
};

function maskLayer(draft: Draft, found: AttentionCall & { kind: 'layer' }): string {
  const { call, parameters, maker } = found;
  const name = parameters.find((each) => /^((attn|src|tgt)_)?mask$/.test(each));
  declineUnless(name && !call.given(name), 'the layer may be given a mask');
  // In self-attention, the keys are as many as the queries.
  const inputs = parameters.slice(0, name === 'attn_mask' ? 3 : 1);
  const input = inputs.map((each) => call.required(each)).find(isRepeatable);
  declineUnless(input, 'the input has no name, and would be computed again');
  const tensor = draft.operand(input);
  const length = `${tensor}.size(${isBatchFirst(draft, maker) ? -2 : 0})`;
  const [bool] = qualify(draft, call.node, 'torch', 'bool');
  call.set(name, `${tensor}.new_ones(${length}, ${length}, dtype=${bool}).triu(1)`);
  return `Pass a causal ${name}`;
}

function isBatchFirst(draft: Draft, maker: Call): boolean {
  const stacked = /^Transformer(En|De)coder$/.exec(layerMadeBy(maker) ?? '');
  const parameter = `${stacked?.[1].toLowerCase() ?? ''}coder_layer`;
  const layer = stacked ? makerOf(draft, maker.taking(parameter).required(parameter)) : maker;
  const position = layer && BATCH_FIRST[layerMadeBy(layer) ?? ''];
  declineUnless(layer && position, 'the layer is made elsewhere');
  const flag = layer
    .taking(...Array<string>(position).fill(''), 'batch_first')
    .given('batch_first');
  declineUnless((flag?.name ?? 'Boolean') === 'Boolean', 'batch_first is computed');
  return flag !== undefined && draft.textOf(flag) === 'True';
}

/** `tril` marks the visible keys, and `triu` the hidden ones. */
const CAUSAL_DIAGONALS = { tril: 0, triu: 1 };

export const causalDiagonal: Rewrite<'causal-diagonal'> = (draft) => {
  const tooHigh = Object.entries(CAUSAL_DIAGONALS).flatMap(([name, causal]) =>
    callsAroundLine(draft)
      .flatMap((call) => operationOf(call, new RegExp(`^${name}_?$`), 'diagonal'))
      .flatMap(({ call }) => call.given('diagonal') ?? [])
      .filter((diagonal) => (numberOf(draft, diagonal) ?? NaN) > causal)
      .map((diagonal) => ({ name, causal, diagonal })),
  );
  const { name, causal, diagonal } = only(tooHigh, 'triangle that shows later keys');
  draft.replace(diagonal, String(causal));
  return `Give ${name} the diagonal ${causal}`;
};

export const causalPadding: Rewrite<'causal-padding'> = (draft) => {
  const here = callsOnLine(draft);
  const feeding = here
    .flatMap(({ node }) => itemsOf(node.getChild('ArgList')).at(0)?.at(-1) ?? [])
    .filter(({ name }) => name === 'VariableName')
    .flatMap((variable) => lastValueOf(draft, variable) ?? [])
    .flatMap((value) => (value.name === 'CallExpression' ? new Call(draft, value) : []));
  const isPad = ({ path }: Call): boolean => path === 'torch.nn.functional.pad';
  const pad = only((here.some(isPad) ? here : feeding).filter(isPad), 'padding by F.pad');
  const widths = withoutParentheses(pad.taking('input', 'pad').required('pad'));
  const items = /^(Tuple|Array)Expression$/.test(widths.name) ? itemsOf(widths) : [];
  const isPair = items.length === 2 && items.every(({ length }) => length === 1);
  declineUnless(isPair, 'the padding is not written out as two widths');
  const [[left], [right]] = items;
  declineUnless((numberOf(draft, right) ?? 1) > 0, 'nothing is padded on the right');
  draft.replace(left, sumOf(draft, left, right));
  draft.replace(right, '0');
  return 'Pad the convolution on the left only';
};

function sumOf(draft: Draft, left: SyntaxNode, right: SyntaxNode): string {
  const [first, second] = [left, right].map((each) => draft.textOf(each));
  if ([first, second].every((each) => /^\d+$/.test(each)))
    return String(Number(first) + Number(second));
  if (first === '0') return second;
  if (first === second) return `2 * ${draft.operand(left)}`;
  return [left, right]
    .map((each) => (each.name === 'Number' ? draft.textOf(each) : draft.operand(each)))
    .join(' + ');
}
