/** Checks of size: a launch grid's second and third dimensions, and 32-bit indexes. */
import { grouped } from '../../format';
import { extentOf } from '../../heads';
import { roundedUp } from '../../multiples';
import type { Check, Fault, Row } from '../rule';
import { INPUTS, type Subject } from '../subject';

export const GRID_MOST = 65_535;
export const INT32_MOST = 2 ** 31 - 1;
const UINT32_MOST = 2 ** 32 - 1;

export const gridHolds =
  (axis: 'batch' | 'heads'): Check =>
  ({ q }) => {
    const value = q[axis];
    const calls = Math.ceil(value / GRID_MOST);
    return (
      value > GRID_MOST && {
        reason: `the ${axis === 'batch' ? 'batch size' : 'number of heads'}, ${grouped(value)}, is over the ${grouped(GRID_MOST)} that a grid dimension holds`,
        change: `Split the ${axis} over ${calls} calls of at most ${grouped(GRID_MOST)}, and concatenate the outputs.`,
        edit: { kind: 'split', axis, most: GRID_MOST },
        limit: { kind: 'grid', value, most: GRID_MOST },
      }
    );
  };

/** The rows that check both grid dimensions. */
export function gridRows(shared: Partial<Row>): Row[] {
  return (['batch', 'heads'] as const).map((axis) => ({
    ...shared,
    id: `grid-${axis}`,
    check: gridHolds(axis),
  }));
}

function overflow(what: string, value: number, most: number, change: string): Fault | false {
  const width = most === INT32_MOST ? 'a signed' : 'an unsigned';
  return (
    value > most && {
      reason: `${what}, ${grouped(value)}, is over the ${grouped(most)} that ${width} 32-bit index holds`,
      change,
      limit: { kind: 'index', value, most },
    }
  );
}

function largestOf({ q, k, v }: Subject, measure: (input: Subject['q']) => number): number {
  return Math.max(...[q, k, v].map(measure));
}

/** `axis` counts from the end. */
export const strideFits =
  (name: string, axis: number, change: string): Check =>
  (subject) =>
    overflow(
      `the stride between ${name}`,
      largestOf(subject, ({ strides }) => strides.at(axis) ?? 0),
      INT32_MOST,
      change,
    );

const HEADS_INSIDE = 'Store q, k and v as (batch, sequence, head, dim) and pass transposed views.';

export const headStrideFits = strideFits('heads', -3, HEADS_INSIDE);

export const headOffsetFits: Check = (subject) =>
  overflow(
    'the offset of the last head',
    largestOf(subject, ({ heads, strides }) => (heads - 1) * (strides.at(-3) ?? 0)),
    UINT32_MOST,
    HEADS_INSIDE,
  );

export const elementOffsetFits: Check = (subject) => {
  if (INPUTS.some((role) => subject[role].shape.includes(0))) return false;
  const last = largestOf(subject, extentOf) - 1;
  const stride = largestOf(subject, ({ strides }) => strides.at(-4) ?? 0);
  const most = Math.floor((UINT32_MOST - (last - (subject.q.batch - 1) * stride)) / stride) + 1;
  const what = 'the offset of the last element';
  if (!(most >= 1 && most < subject.q.batch))
    return overflow(what, last, UINT32_MOST, 'Use release 2.5.0 or newer.');
  const fault = overflow(what, last, UINT32_MOST, `Pass at most ${grouped(most)} samples a call.`);
  return fault && { ...fault, edit: { kind: 'split', axis: 'batch', most } };
};

/** The kernel finds the first row of each block of up to 64 queries. */
export const biasRowFits: Check = ({ mask, q }) => {
  if (!mask || (mask.shape.at(-2) ?? 1) === 1) return false;
  const stride = roundedUp(mask.strides.at(-2) ?? 0, 8);
  const rows = Math.floor(UINT32_MOST / stride);
  return overflow(
    'the offset of the bias for the last block of queries',
    Math.floor((q.length - 1) / 64) * 64 * stride,
    UINT32_MOST,
    `Pass at most ${grouped(rows)} queries a call, with their rows of the bias.`,
  );
};

export const dropoutOffsetFits: Check = ({ q, k, call }) => {
  const scores = q.length * k.length;
  const most = Math.floor((Math.floor(UINT32_MOST / scores) + 1) / q.heads);
  const fault =
    call.dropout > 0 &&
    overflow(
      "the last head's place in dropout's random stream",
      (q.batch * q.heads - 1) * scores,
      UINT32_MOST,
      most >= 1 ? `Pass at most ${grouped(most)} samples a call.` : 'Pass a dropout of 0.',
    );
  return (
    fault && {
      ...fault,
      edit:
        most >= 1
          ? { kind: 'split', axis: 'batch', most }
          : { kind: 'set', fields: { dropout: 0 } },
    }
  );
};
