import type { Call } from '../../capture/capture';
import { counted } from '../../model/format';
import { CallReader } from '../read/call-reader';
import type { Mask } from '../read/masks/call-mask';
import { diagonalOf } from '../read/masks/pattern';
import { type InspectedCall, isCross } from '../replay/inspected';
import { type Detection, forEachCall } from './rule';
import { editAt, holdsOnLine } from './shared/edits';
import { figure, whereMade } from './shared/wording';

const INSTEAD_OF_THE_FLAG: Partial<Record<string, string>> = {
  torch:
    'pass attn_mask=causal_lower_right(queries, keys), from torch.nn.attention.bias, in place of is_causal',
  xformers: 'pass LowerTriangularFromBottomRightMask',
  'flash-attn': 'flash-attn does so from version 2.1',
};

export const causalAlignment = forEachCall((subject) => {
  const { call, mask } = subject;
  const { queries, keys } = mask.shape;
  if (queries === keys || call.variant?.packing) return undefined;
  const offset = offsetOf(mask);
  if (offset === undefined) return undefined;
  if (isSameForEveryChunk(subject, offset)) return chunksAtOneCorner(subject, offset);
  if (offset >= 0 && offset < keys - queries) return stopsShort(subject, offset);
  const isBottomRight = offset === keys - queries && call.variant?.corner === 'bottom-right';
  if (isBottomRight && (queries > keys || isUnfilled(subject, queries))) return startsLate(subject);
  return undefined;
});

/** The key that query 0 lines up with, if every head's mask is that one triangle. */
function offsetOf(mask: Mask): number | undefined {
  const patterns = mask.allPatterns;
  if (mask.shape.queries === 1) return patterns.every(({ end }) => end === 1) ? 0 : undefined;
  const offsets = new Set(patterns.map(diagonalOf).filter((each) => each !== undefined));
  const [offset] = offsets;
  const isWithin = patterns.every(({ live }) =>
    live.every(({ row, end }) => end <= row + offset + 1),
  );
  return offsets.size === 1 && isWithin ? offset : undefined;
}

/** The keys from `first` on are all the same: a cache's empty slots, or padding. */
function isUnfilled({ call, source, mask }: InspectedCall, first: number): boolean {
  const reader = new CallReader(call, source);
  const dim = call.tensors.k.shape.at(-1) ?? 1;
  const tails = mask.shape.grid
    .all()
    .filter(({ head }) => head === 0)
    .map((index) => reader.matrix('k', index).subarray(first * dim));
  const isOne = tails[0].length === dim;
  return tails.every((tail) => tail.every((value, at) => value === (isOne ? 0 : tail[at % dim])));
}

function hasEmptyEnd(subject: InspectedCall, first: number): boolean {
  return Boolean(subject.call.provenance?.inputs.k?.isBuffer) || isUnfilled(subject, first);
}

function suitsLowerRight(subject: InspectedCall): boolean {
  const { queries, keys } = subject.mask.shape;
  if (!subject.call.causal || queries === keys) return true;
  return queries < keys && !hasEmptyEnd(subject, queries);
}

/** The calls of this site and step that have these very keys, and between them as many queries. */
function chunksOf({ call, siblings, mask }: InspectedCall): Call[] {
  const same = siblings.filter(
    ({ isRepeat, tensors }) => !isRepeat && tensors.k.norm === call.tensors.k.norm,
  );
  const queries = same.reduce((sum, { tensors }) => sum + (tensors.q.shape.at(-2) ?? 0), 0);
  const differ = new Set(same.map(({ tensors }) => tensors.q.norm)).size === same.length;
  return differ && same.length > 1 && queries === mask.shape.keys ? same : [];
}

function isSameForEveryChunk(subject: InspectedCall, offset: number): boolean {
  const chunks = chunksOf(subject);
  const kept = subject.inStep.filter(({ call }) => chunks.includes(call));
  const isByFlag = chunks.every(({ causal, tensors }) => causal && !tensors.mask);
  const isEven = kept.every(({ mask }) => mask.shape.queries === subject.mask.shape.queries);
  return isByFlag
    ? kept.length > 0
    : kept.length > 1 && isEven && kept.every(({ mask }) => offsetOf(mask) === offset);
}

/** The other chunks' masks may not have been kept, but their statistics and offsets were. */
function hasMaskForEachChunk(subject: InspectedCall): boolean {
  const { mask } = subject.call.tensors;
  return chunksOf(subject).some(
    ({ tensors }) =>
      String(tensors.mask?.shape) === String(mask?.shape) &&
      JSON.stringify(tensors.mask) !== JSON.stringify(mask),
  );
}

function chunksAtOneCorner(subject: InspectedCall, offset: number): Detection {
  return {
    code: 'causal-alignment',
    severity: 'warning',
    title: 'every chunk of queries has the same triangle',
    message: `the queries come in ${chunksOf(subject).length} chunks against the same keys, and each chunk's triangle starts at key ${offset}, wherever the chunk does.`,
    fix: "Move the triangle with the chunk: tril(diagonal=start), or the chunk's own rows of the full triangle.",
    related: whereMade(subject.call),
    spot: { sample: 0, head: 0, row: 0, tensor: 'mask' },
    figures: [figure('chunks', chunksOf(subject).length, 'measured')],
  };
}

function stopsShort(subject: InspectedCall, offset: number): Detection | undefined {
  const { call, mask, inStep } = subject;
  const { queries, keys } = mask.shape;
  // Queries taken a chunk at a time, against all the keys, move their triangle along.
  const isChunk = inStep.some(
    (other) =>
      other.call.site.module === call.site.module &&
      other.mask.shape.keys === keys &&
      (offsetOf(other.mask) ?? offset) !== offset,
  );
  if (isChunk || hasMaskForEachChunk(subject) || hasEmptyEnd(subject, queries + offset))
    return undefined;
  // Cross-attention that waits for some keys, as in simultaneous translation, has chosen its offset.
  if (offset > 0 && isCross(subject)) return undefined;
  const unseen = keys - queries - offset;
  return claim(subject, {
    title: `${counted(unseen, 'key')} hidden from every query`,
    message: `with ${queries} ${queries === 1 ? 'query' : 'queries'} and ${keys} keys, the causal triangle lines query 0 up with key ${offset}, so no query sees the last ${counted(unseen, 'key')}. If the queries are the newest tokens, they cannot see themselves.`,
    fix: `Anchor the triangle at the bottom right: ${(call.causal ? INSTEAD_OF_THE_FLAG[call.traits.library ?? ''] : undefined) ?? 'tril(diagonal=keys - queries), or the last rows of the full triangle'}. Cross-attention needs no triangle.`,
    figures: [figure('keys that no query sees', unseen, 'measured')],
    findEdit: () =>
      call.traits.usesSdpaBackends && call.causal && holdsOnLine(subject, suitsLowerRight)
        ? editAt(call.site.location, { kind: 'causal-lower-right' })
        : undefined,
  });
}

function startsLate(subject: InspectedCall): Detection {
  const { queries, keys } = subject.mask.shape;
  const effect =
    queries > keys
      ? `the first ${queries - keys} queries see no key`
      : 'every query sees later tokens, and the empty end of the cache';
  return claim(subject, {
    title: 'the causal triangle starts at the bottom right',
    message: `with ${queries} queries and ${keys} keys, this kernel lines the last query up with the last key, so ${effect}.`,
    fix: 'Pass only the keys that are filled, as many as the queries need, or an explicit mask anchored at the top left.',
    figures: [figure('keys by which the triangle is shifted', keys - queries, 'measured')],
  });
}

function claim(
  subject: InspectedCall,
  account: Pick<Detection, 'title' | 'message' | 'fix' | 'figures' | 'findEdit'>,
): Detection {
  const { call, mask } = subject;
  const [index] = mask.distinct;
  return {
    code: 'causal-alignment',
    severity: 'warning',
    causes: ['masked-row'],
    ...account,
    related: whereMade(call),
    spot: { ...index, row: 0, tensor: 'mask' },
  };
}
