import type { SyntaxNode } from '@lezer/common';
import { attentionCallOn, layerMadeBy } from '../attention-call';
import { Call } from '../calls';
import { declineUnless } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

/** The position of batch_first among each layer's parameters. */
const POSITIONS: Partial<Record<string, number>> = {
  MultiheadAttention: 8,
  TransformerEncoderLayer: 6,
};

export const switchBatchFirst: Rewrite<'switch-batch-first'> = (draft) => {
  const found = attentionCallOn(draft);
  declineUnless(found.kind === 'layer', 'the line does not call a layer of torch.nn');
  const isStack = layerMadeBy(found.maker) === 'TransformerEncoder';
  const stacked = isStack ? [found.maker.taking('encoder_layer').required('encoder_layer')] : [];
  const maker = [found.call.callee, ...stacked].map((each) => soleMakerOf(draft, each)).at(-1);
  const position = maker && POSITIONS[layerMadeBy(maker) ?? ''];
  declineUnless(
    typeof position === 'number' && maker,
    'the layer also attends to another sequence',
  );
  const call = maker.taking(...Array<string>(position).fill(''), 'batch_first');
  const flag = call.given('batch_first');
  declineUnless((flag?.name ?? 'Boolean') === 'Boolean', 'batch_first is computed');
  const switched = flag && draft.textOf(flag) === 'True' ? 'False' : 'True';
  call.set('batch_first', switched);
  return `Make the layer with batch_first=${switched}`;
};

function soleMakerOf(draft: Draft, layer: SyntaxNode): Call {
  const isShared = draft.source.dottedName(layer) && draft.names.readsOf(layer).length > 1;
  declineUnless(!isShared, 'the layer is used elsewhere too');
  const made = draft.names.valueOf(layer);
  declineUnless(made.name === 'CallExpression', 'the layer is made elsewhere');
  return new Call(draft, made);
}
