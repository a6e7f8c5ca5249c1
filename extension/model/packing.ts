/** Items of several lengths in one buffer: nested tensors, and sequences packed for a kernel. */
import { grouped } from './format';

export interface Packing {
  kind: 'strided' | 'jagged' | 'cu_seqlens';
  /** In elements if `strided`, else in rows, as are `starts` and `sizes`. */
  bufferSize: number;
  starts: number[];
  /** Negative where the offsets decrease. */
  sizes: number[];
  /** Each item's rows, where `sizes` counts elements. */
  lengths?: number[];
  maxSeqlen?: number;
  isContiguous?: boolean;
}

export interface PackingFlaw {
  kind: 'decreasing' | 'outside' | 'overlap' | 'too-long' | 'uncovered';
  /** The part of the buffer concerned. */
  start: number;
  end: number;
  /** The item at fault, and the one that it overlaps. */
  item?: number;
  other?: number;
}

const FLAW_KINDS = ['decreasing', 'outside', 'overlap', 'too-long', 'uncovered'] as const;

export function unitOf({ kind }: Packing): 'element' | 'row' {
  return kind === 'strided' ? 'element' : 'row';
}

export function lengthsOf({ lengths, sizes }: Packing): number[] {
  return lengths ?? sizes;
}

export function longestOf(packing: Packing): number {
  return lengthsOf(packing).reduce((longest, length) => Math.max(longest, length), 0);
}

/** Sorted by kind, the most serious first, and then by position in the buffer. */
export function flawsOf({ bufferSize, starts, sizes, maxSeqlen }: Packing): PackingFlaw[] {
  const flaws: PackingFlaw[] = [];
  starts.forEach((start, item) => {
    const end = start + sizes[item];
    if (end < start) flaws.push({ kind: 'decreasing', start: end, end: start, item });
    if (end <= start) return;
    if (start < 0) flaws.push({ kind: 'outside', start, end: Math.min(end, 0), item });
    if (end > bufferSize)
      flaws.push({ kind: 'outside', start: Math.max(start, bufferSize), end, item });
    if (maxSeqlen !== undefined && sizes[item] > maxSeqlen)
      flaws.push({ kind: 'too-long', start: start + maxSeqlen, end, item });
  });
  const uncovered = (start: number, before: number): void => {
    const end = Math.min(before, bufferSize);
    if (end > start) flaws.push({ kind: 'uncovered', start, end });
  };
  const inOrder = [...starts.keys()]
    .filter((item) => sizes[item] > 0)
    .sort((a, b) => starts[a] - starts[b]);
  let furthest = { end: -Infinity, item: -1 };
  for (const item of inOrder) {
    const [start, end] = [starts[item], starts[item] + sizes[item]];
    uncovered(Math.max(0, furthest.end), start);
    if (start < furthest.end) {
      const shared = { start, end: Math.min(end, furthest.end) };
      flaws.push({ kind: 'overlap', ...shared, item, other: furthest.item });
    }
    if (end > furthest.end) furthest = { end, item };
  }
  uncovered(Math.max(0, furthest.end), bufferSize);
  return flaws.sort(
    (a, b) => FLAW_KINDS.indexOf(a.kind) - FLAW_KINDS.indexOf(b.kind) || a.start - b.start,
  );
}

export function amountOf(flaws: PackingFlaw[], kind: PackingFlaw['kind']): number {
  return flaws.reduce((sum, flaw) => sum + (flaw.kind === kind ? flaw.end - flaw.start : 0), 0);
}

/** Whether a kernel could follow these offsets without leaving its buffer. */
export function staysInside(offsets: number[], rows: number): boolean {
  return offsets.every((offset, at) => offset >= (offsets[at - 1] ?? 0) && offset <= rows);
}

/** Follows the name of whatever holds the offsets. */
export function describeFlaw(packing: Packing, flaw: PackingFlaw): string {
  const { kind, start, end, item = 0, other = 0 } = flaw;
  const unit = unitOf(packing);
  const span =
    end - start > 1
      ? `${unit}s ${grouped(start)} to ${grouped(end - 1)}`
      : `${unit} ${grouped(start)}`;
  switch (kind) {
    case 'decreasing':
      return `the offsets fall from ${grouped(end)} to ${grouped(start)} at item ${item}`;
    case 'outside':
      return `item ${item} reaches ${span}, outside a buffer of ${grouped(packing.bufferSize)}`;
    case 'overlap':
      return `items ${other} and ${item} both hold ${span}`;
    case 'too-long':
      return `item ${item} has ${grouped(packing.sizes[item])} rows, but max_seqlen is ${grouped(packing.maxSeqlen ?? 0)}`;
    case 'uncovered':
      return `no item holds ${span} of ${grouped(packing.bufferSize)}`;
  }
}
