/** Computes rotary angles in float32. */
import type { SyntaxNode } from '@lezer/common';
import { isRepeatable, itemsOf, nodesIn, partsOf } from '../../python/nodes';
import { type Call, callsOnLine, operationOf } from '../calls';
import { declineUnless } from '../declined';
import type { Draft } from '../draft';
import { callsDownstreamOf } from '../flow';
import { qualify } from '../imports';
import type { Rewrite } from './rewrite';

interface Cast {
  call: Call;
  /** The method that makes the same cast, as in `half()`. */
  method: string;
  /** The argument that names the dtype, if one does. */
  dtype?: SyntaxNode;
}

const HALF = /^torch\.(float16|bfloat16|half)$/;
const WAVE = /^(cos|sin)$/;

export const float32Positions: Rewrite<'float32-positions'> = (draft) => {
  const casts = callsOnLine(draft)
    .filter((call) => !hasWave(draft, call.node))
    .flatMap((call) => castBy(draft, call) ?? []);
  declineUnless(casts.length > 0, 'the line has no cast of positions that can be recognised');
  const [first] = casts;
  const dtype = casts.find((each) => each.dtype)?.dtype;
  const float32 = dtype ? qualify(draft, dtype, 'torch', 'float32')[0] : '';
  for (const cast of casts) {
    if (cast.dtype) draft.replace(cast.dtype, float32);
    else cast.call.replaceMethod('float()');
  }
  // Or q and k would become float32 too, and no longer match v.
  for (const call of callsDownstreamOf(draft, first.call.node)) {
    const rest = draft.text.slice(call.node.to, draft.lineEnd(call.node.to));
    const isCast = /^\.(to|type|type_as|half|bfloat16|float)\(/.test(rest);
    if (operationOf(call, WAVE).length > 0 && !isCast)
      draft.insert(call.node.to, `.${first.method}`);
  }
  return 'Compute the angles in float32';
};

function hasWave(draft: Draft, node: SyntaxNode): boolean {
  return nodesIn(node).some((each) => each.name.endsWith('Name') && WAVE.test(draft.textOf(each)));
}

function castBy(draft: Draft, call: Call): Cast | undefined {
  const name = call.method?.name ?? '';
  const items = itemsOf(partsOf(call.node)[1]);
  if (['half', 'bfloat16'].includes(name)) return { call, method: `${name}()` };
  if (name === 'type_as' && isRepeatable(call.at(0)))
    return { call, method: `type_as(${draft.textOf(call.at(0))})` };
  const positional = ['to', 'type'].includes(name)
    ? items.filter(({ length }) => length === 1)
    : [];
  const dtype = call.hasKeyword('dtype')
    ? call.given('dtype')
    : positional.flat().find((each) => mayBeHalf(draft, each));
  return dtype && mayBeHalf(draft, dtype)
    ? { call, dtype, method: `to(${draft.textOf(dtype)})` }
    : undefined;
}

/** A half dtype by name, or one that comes from a tensor or a setting. */
function mayBeHalf(draft: Draft, dtype: SyntaxNode): boolean {
  const path = draft.names.pathOf(dtype);
  if (path?.startsWith('torch.')) return HALF.test(path);
  return /dtype$/i.test(draft.source.dottedName(dtype) ?? '');
}
