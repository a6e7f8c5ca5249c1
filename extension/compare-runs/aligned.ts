/** Aligns two calls: the heads that both kept, with any scale factors undone. */
import type { Call, Capture } from '../capture/capture';
import type { TensorFacts } from '../capture/schema';
import { sizeOf } from '../model/heads';
import type { Floats } from '../model/matrix';
import type { Both, ComparedTensor } from '../protocol/comparison';
import { rmsOf } from './norms';
import { Side } from './side';
import { usedKeysOf } from './used-keys';

/** Scales this close count as equal. */
const SAME_SCALE = 1e-6;
/** Wide enough for a product that was rounded to bfloat16. */
const SAME_PRODUCT = 1e-2;

export function both<T, U>([a, b]: Both<T>, map: (item: T, side: number) => U): Both<U> {
  return [map(a, 0), map(b, 1)];
}

export class AlignedCalls {
  readonly sides: Both<Side>;
  readonly calls: Both<Call>;
  readonly heads: { first: number; count: number };
  /** What B's q and k are multiplied by, where one run scaled them itself. */
  readonly folded: Record<'q' | 'k', number> | undefined;

  constructor(calls: Both<Call>, captures: Both<Capture>) {
    this.calls = calls;
    const whole = both(calls, (call, side) => new Side(call, captures[side]));
    const keys = usedKeysOf(whole);
    this.sides = keys ? both(calls, (call, side) => new Side(call, captures[side], keys)) : whole;
    const kept = this.sides.map((side) => side.kept);
    const first = Math.max(...kept.map((each) => each.first));
    const end = Math.min(...kept.map((each) => each.first + each.count));
    this.heads = { first, count: Math.max(0, end - first) };
    this.folded = foldedScale(calls);
  }

  /** When a watch keeps part of a call, the recorded norms cover only that part. */
  get hasWholeFacts(): boolean {
    return this.calls.every(({ cut }) => !cut);
  }

  get sharesEveryHead(): boolean {
    return this.heads.count === this.sides[0].headCount;
  }

  factsOf(tensor: ComparedTensor): Both<TensorFacts> | undefined {
    const [a, b] = this.sides.map(({ call }) => call.tensors[tensor]);
    return a && b && [a, b];
  }

  /** Samples and heads may share an axis in one run, and k may be repeated for its group. */
  hasSameShape(tensor: ComparedTensor): boolean {
    const [a, b] = this.sides.map(({ call, headCount }) =>
      [headCount, call.tensors[tensor]?.shape.slice(-2)].join(),
    );
    return a === b;
  }

  /** A gradient cannot be compared if only one run sums it over grouped heads. */
  isComparable(tensor: ComparedTensor): boolean {
    const facts = this.factsOf(tensor);
    if (!facts || !this.hasSameShape(tensor)) return false;
    const [a, b] = this.sides.map(
      ({ call }, side) => sizeOf(facts[side].shape) / sizeOf(call.tensors.q.shape),
    );
    return !tensor.startsWith('d') || a === b;
  }

  hasValues(tensor: ComparedTensor): boolean {
    const areKept = this.sides.every((side) => side.hasValues(tensor));
    return areKept && this.heads.count > 0 && this.isComparable(tensor);
  }

  /** What each run's tensor is multiplied by, to undo a loss scale or a folded scale. */
  factorsOf(tensor: ComparedTensor): Both<number> {
    const { q = 1, k = 1 } = this.folded ?? {};
    const folded: Partial<Record<ComparedTensor, number>> = { q, k, dq: 1 / q, dk: 1 / k };
    const isGradient = tensor === 'gradOut' || tensor.startsWith('d');
    return both(
      this.calls,
      ({ backward }, side) =>
        (side ? (folded[tensor] ?? 1) : 1) / ((isGradient && backward?.lossScale) || 1),
    );
  }

  matrices(tensor: ComparedTensor, head: number): Both<Floats> {
    const factors = this.factorsOf(tensor);
    return both(this.sides, (side, at) => scaled(side.matrix(tensor, head), factors[at]));
  }
}

export function scaled(values: Floats, factor: number): Floats {
  return factor === 1 ? values : new Float64Array(values).map((value) => value * factor);
}

export function haveSameScale([a, b]: Both<Call>): boolean {
  return Math.abs(a.scale - b.scale) <= SAME_SCALE * Math.abs(a.scale);
}

/** Detects a run that multiplies q or k by the scale itself, as in `(q * scale) @ k.T`. */
function foldedScale(calls: Both<Call>): AlignedCalls['folded'] {
  if (haveSameScale(calls)) return undefined;
  const [a, b] = calls;
  const ratio = b.scale / a.scale;
  const isNear = (role: 'q' | 'k', factor: number): boolean =>
    Math.abs((factor * rmsOf(b.tensors[role])) / rmsOf(a.tensors[role]) - 1) < SAME_PRODUCT;
  return [1, 0.5, 0]
    .map((share) => ({ q: ratio ** share, k: ratio ** (1 - share) }))
    .find(({ q, k }) => isNear('q', q) && isNear('k', k));
}
