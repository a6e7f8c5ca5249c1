import { grouped } from '../../../model/format';
import {
  amountOf,
  describeFlaw,
  type Packing,
  type PackingFlaw,
  unitOf,
} from '../../../model/packing';
import type { Figure } from '../../../protocol/report';
import { figure } from '../shared/wording';

export function packingFigures(packing: Packing, flaws: PackingFlaw[]): Figure[] {
  const units = `${unitOf(packing)}s`;
  const amounts = [
    [`${units} that no item holds`, amountOf(flaws, 'uncovered')],
    [`${units} that two items hold`, amountOf(flaws, 'overlap')],
    [`${units} outside the buffer`, amountOf(flaws, 'outside')],
    [`${units} past max_seqlen`, amountOf(flaws, 'too-long')],
  ] as const;
  return [
    figure('items', packing.starts.length, 'measured'),
    figure(`${units} in the buffer`, packing.bufferSize, 'measured'),
    ...amounts.flatMap(([label, amount]) => (amount > 0 ? figure(label, amount, 'derived') : [])),
  ];
}

export function describeFlaws(packing: Packing, [first, ...others]: PackingFlaw[]): string {
  const more = others.filter(({ kind }) => kind === first.kind).length;
  return `${describeFlaw(packing, first)}${more > 0 ? ` (and ${grouped(more)} more like it)` : ''}`;
}

export const TITLES: Record<PackingFlaw['kind'], string> = {
  decreasing: 'the offsets decrease',
  outside: 'an item runs past its buffer',
  overlap: 'items overlap',
  'too-long': 'max_seqlen is too small',
  uncovered: 'the items do not cover their buffer',
};

export const MEND: Record<Exclude<PackingFlaw['kind'], 'overlap'>, string> = {
  decreasing:
    'Give running totals of the lengths, none of them negative: F.pad(lengths.cumsum(0), (1, 0)).',
  outside:
    'Compute the offsets from the lengths that were really packed, after any truncation, so that the last is the number of rows.',
  'too-long': 'Compute it for each batch: int(offsets.diff().max()).',
  uncovered:
    'Make the offsets run from 0 to the number of rows: list any padding as one more item, and count it in max_seqlen if there is one. Or cut the padding off before the call.',
};
