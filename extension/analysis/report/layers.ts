/** What each kind of attention layer does, read from the masks of its kept calls. */
import { counted, formatNumber } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { LayerKind } from '../../protocol/report';
import { isUnbroken, type Pattern, type RowPattern } from '../read/masks/pattern';
import { nameOf } from '../read/places';
import { type InspectedCall, isCross } from '../replay/inspected';

export function layerKinds(calls: InspectedCall[]): LayerKind[] {
  const layers = [...groupBy(calls, ({ call }) => nameOf(call.site))].flatMap(([name, own]) =>
    callsByLayer(own).map((each) => ({ name, calls: each, traits: traitsOf(each) })),
  );
  const kinds = groupBy(layers, ({ name, traits }) =>
    JSON.stringify([name.replace(/\d+/g, ''), traits]),
  );
  return [...kinds.values()].map((same) => ({
    sites: [...new Set(same.flatMap((each) => each.calls.map(({ call }) => call.site.id)))],
    name: folded([...new Set(same.map(({ name }) => name))]),
    traits: same[0].traits,
  }));
}

/**
 * A library's module has a site for each of the user's lines that runs it, as to train and to
 * generate. Two calls that one module makes itself have sites that share their steps.
 */
function callsByLayer(ofModule: InspectedCall[]): InspectedCall[][] {
  const layers: InspectedCall[][] = [];
  for (const own of groupBy(ofModule, ({ call }) => call.site).values()) {
    const { site, step, process } = own[0].call;
    const same = layers.find((layer) =>
      layer.every(
        ({ call }) =>
          site.module !== undefined &&
          call.site.test === site.test &&
          (call.step !== step || call.process !== process) &&
          isCross(layer[0]) === isCross(own[0]),
      ),
    );
    if (same) same.push(...own);
    else layers.push(own);
  }
  return layers;
}

/** Names that differ only in their numbers, as "layers.{0-2, 5}.attn". */
export function folded(names: string[]): string {
  const parts = names.map((name) => name.split(/(\d+)/));
  return parts[0]
    .map((part, at) => {
      const numbers = [...new Set(parts.map((each) => each[at]))].map(Number).sort((a, b) => a - b);
      if (at % 2 === 0 || numbers.length === 1) return part;
      const starts = numbers.filter((each) => !numbers.includes(each - 1));
      const ends = numbers.filter((each) => !numbers.includes(each + 1));
      return `{${starts.map((start, run) => (start === ends[run] ? start : `${start}-${ends[run]}`)).join(', ')}}`;
    })
    .join('');
}

function traitsOf(calls: InspectedCall[]): string[] {
  // A decoding step has one query, which shows little of the mask.
  const most = Math.max(...calls.map(({ mask }) => mask.shape.queries));
  const whole = calls.filter(
    ({ mask: { shape } }) => shape.queries > 1 && shape.queries === shape.keys,
  );
  const telling =
    whole.length > 0 ? whole : calls.filter(({ mask }) => mask.shape.queries === most);
  const masks = telling.filter(({ call }) => !call.isOpaque).map(maskTraits);
  const any = (trait: keyof MaskTraits): boolean => masks.some((each) => each[trait]);
  const window = Math.max(0, ...masks.map((each) => each.window));
  const order = masks.every(({ isCausal }) => isCausal)
    ? 'causal'
    : any('isCausal')
      ? 'causal in some calls'
      : 'not causal';
  const [first] = telling;
  return [
    isCross(first) && 'cross-attention',
    masks.length === 0 ? 'mask unknown' : most > 1 ? order : 'one query',
    window > 0 && `window of ${window}`,
    any('hidesKeys')
      ? 'padding hidden'
      : masks.length > 0 && masks.length === telling.length && 'no padding hidden',
    any('hasBlocks') && 'documents apart',
    any('isIrregular') && 'other keys hidden',
    describeHeads(first),
    describeScale(first),
  ].filter((each) => typeof each === 'string');
}

interface MaskTraits {
  isCausal: boolean;
  window: number;
  hidesKeys: boolean;
  hasBlocks: boolean;
  isIrregular: boolean;
}

function maskTraits({ mask, call }: InspectedCall): MaskTraits {
  const { queries, keys, rows } = mask.shape;
  const patterns = mask.allPatterns;
  const offset = Math.max(0, keys - queries);
  // A query of padding may see anything, so only those whose own key is seen count.
  const real = (each: Pattern): RowPattern[] =>
    each.live.filter(({ row }) => queries !== keys || each.seen[row]);
  const isCausal = patterns.every((each) =>
    real(each).every(({ row, end }) => end <= row + offset + 1),
  );
  const late = patterns.flatMap((each) => real(each).filter(({ start }) => start > each.start));
  const behind = new Set(late.map(({ row, start }) => row + offset - start));
  const isWindow =
    behind.size === 1 &&
    late.some(({ row, start }) => start < row + offset) &&
    !call.variant?.packing;
  // With rows sampled, or a triangle over an unfilled cache, the last keys are unseen for other reasons.
  const isEveryKeyReached = rows.length === queries && !(isCausal && queries < keys);
  return {
    isCausal,
    window: isWindow ? Math.max(...late.map(({ start, end }) => end - start)) : 0,
    hidesKeys: patterns.some(({ seen, start, end }) =>
      isEveryKeyReached
        ? seen.includes(0)
        : (start > 0 && !isWindow) || (end < keys && queries === keys),
    ),
    hasBlocks: late.length > 0 && !isWindow && patterns.every(({ live }) => live.every(isUnbroken)),
    isIrregular: patterns.some(({ live, seen }) =>
      live.some(
        ({ start, end, count }) => count < seen.subarray(start, end).filter(Boolean).length,
      ),
    ),
  };
}

function describeHeads({ call }: InspectedCall): string {
  const [q, k] = [call.cut?.shape ?? call.tensors.q.shape, call.tensors.k.shape];
  const dim = q.at(-1) ?? 0;
  if (q.length < 4) return `head dimension ${dim}`;
  const [heads, groups] = [q.at(-3) ?? 1, k.at(-3) ?? 1];
  const sharing = groups < heads && !call.cut ? `, sharing ${counted(groups, 'key head')}` : '';
  return `${counted(heads, 'head')} of ${dim}${sharing}`;
}

function describeScale({ call }: InspectedCall): string {
  const { tensors, provenance } = call;
  // Many models scale q before the call.
  const scale =
    call.scale * (provenance?.inputs.q?.factor ?? 1) * (provenance?.inputs.k?.factor ?? 1);
  const ratio = scale * Math.sqrt(tensors.q.shape.at(-1) ?? 1);
  return Math.abs(ratio - 1) < 1e-2
    ? 'scale 1/sqrt(d)'
    : `scale ${formatNumber(scale)}, which is ${formatNumber(ratio)} × 1/sqrt(d)`;
}
