/** Something observed to be wrong in one call, before any cause is named. */
import { largestSize } from '../../../kernels/range';
import type { Call, Capture } from '../../capture/capture';
import type { Role } from '../../capture/schema';
import type { HeadIndex } from '../../model/heads';
import { difference, indexOfWorst, rowNorms } from '../../model/matrix';
import { GRADIENT_ROLES } from '../../model/roles';
import type { Spot } from '../../protocol/report';
import { gridOf } from '../read/call-reader';
import { isByQuery } from '../read/head-group';
import { scalingExcuses } from '../read/loss-scale';
import { affordableRows } from '../read/sampling';
import { type Comparison, jointError, type Measure } from './compare';
import { expLimit, findOutOfRange, type OutOfRange, softmaxArithmeticOf } from './out-of-range';
import { findPeak, isMaskedRow, type Peak } from './peak';

export interface Fault extends HeadIndex {
  call: Call;
  /** NaN or Inf came in an `input`, `arrived` in grad_output, or was `produced` here. */
  kind: 'input' | 'arrived' | 'produced' | 'inaccurate';
  role: Spot['tensor'];
  row: number;
  step: number;
  time: number;
  /** Present where the head was replayed. */
  replay?: Pick<Measure, 'error' | 'distance' | 'size' | 'allowed' | 'noise'> & {
    plainDistance?: number | undefined;
    /** The distance that a model of the backend leaves on the same input. */
    modelledDistance?: number | undefined;
    /** Of the head's gradients together. */
    jointError: number;
    peak: Peak;
    /** The size of the largest value that the tensor should have held. */
    largest: number;
    inMaskedRow: boolean;
    /** For NaN or Inf in attention that was written out. */
    outOfRange?: (OutOfRange & HeadIndex) | undefined;
  };
}

/** The faults that one line has from one cause. */
export interface FaultGroup {
  all: Fault[];
  /** At the site that went NaN or Inf, or else at the first site. */
  first: Fault;
  /** That site's NaN or Inf, or else its largest error. */
  worst: Fault;
  /** The step before `first` is known to be right, or there was none. */
  onsetKnown: boolean;
  capture: Capture;
}

const IN_ORDER: [Fault['kind'], readonly Fault['role'][]][] = [
  ['input', ['q', 'k', 'v', 'mask', 'sinks']],
  ['produced', ['out']],
  ['arrived', ['gradOut']],
  ['produced', GRADIENT_ROLES],
];

/** The first of a call's tensors to hold NaN or Inf, from the probe's statistics alone. */
export function firstNonfinite(call: Call): Fault | undefined {
  for (const [kind, roles] of IN_ORDER) {
    for (const role of roles) {
      const facts = call.tensors[role];
      if (!facts?.nonfinite) continue;
      const { first } = facts.nonfinite;
      const index = gridOf(call).headAt(facts.shape, first);
      const isDetour = role !== 'out' && call.origin?.of === 'attention-weights';
      return {
        call,
        kind: isDetour ? 'arrived' : kind,
        role,
        ...index,
        row: first.at(-2) ?? 0,
        ...whenOf(call, role),
      };
    }
  }
  return undefined;
}

export function faultOf(call: Call, comparison: Comparison, measure: Measure): Fault {
  const { role, members, columns, measured, replayed, error, distance, size } = measure;
  const isFinite = measure.state !== 'nonfinite';
  const { index, head } = comparison.headGroup.heads[members[0]];
  const row = indexOfWorst(rowNorms(isFinite ? difference(measured, replayed) : measured, columns));
  return {
    call,
    kind: isFinite ? 'inaccurate' : 'produced',
    role,
    ...index,
    row: (isByQuery(role) ? comparison.headGroup.rows?.[row] : undefined) ?? row,
    ...whenOf(call, role),
    replay: {
      error,
      distance,
      size,
      allowed: measure.allowed,
      noise: measure.noise,
      plainDistance: measure.plainDistance,
      jointError: jointError(comparison),
      peak: findPeak(comparison, members, isFinite && role !== 'out'),
      largest: largestSize(replayed),
      inMaskedRow: isByQuery(role) && isMaskedRow(head, row),
      outOfRange: isFinite
        ? undefined
        : outOfRangeIn(call, comparison, members, isByQuery(role) ? row : undefined),
    },
  };
}

function outOfRangeIn(
  call: Call,
  { headGroup }: Comparison,
  members: number[],
  row: number | undefined,
): (OutOfRange & HeadIndex) | undefined {
  const arithmetic = softmaxArithmeticOf(call);
  const { alteredBy, exponent = 0, dtype = 'float32' } = call.written ?? {};
  // The replay lacks a step of this call's, so the probe's own reading of the exponent stands.
  if (alteredBy && exponent > expLimit(dtype))
    return {
      stage: 'exp-overflow',
      dtype,
      value: exponent,
      row: row ?? 0,
      ...headGroup.heads[members[0]].index,
    };
  for (const { head, index } of arithmetic
    ? members.map((member) => headGroup.heads[member])
    : []) {
    const rows = row === undefined ? affordableRows(head) : [row];
    const outOfRange = arithmetic && findOutOfRange(head, arithmetic, rows, call.scores?.largest);
    if (outOfRange) return { ...outOfRange, ...index };
  }
  return undefined;
}

/** The error is no more than rounding in one-hot rows, and a fault only for the harm that it does. */
export function isOneHotNoise({ kind, replay }: Fault): boolean {
  return kind === 'inaccurate' && replay !== undefined && replay.distance <= replay.noise;
}

export function isInBackward(role: Role): boolean {
  return role === 'gradOut' || GRADIENT_ROLES.some((gradient) => gradient === role);
}

/** Whether an overflow here could be loss scaling finding its level. */
export function isUnderLossScale({ call, role, step }: Fault): boolean {
  return isInBackward(role) && scalingExcuses(call.process, step, call.backward?.lossScale);
}

/** Not if every step from then on was skipped. */
export function wasSurvived({ call: { process }, step }: Fault): boolean {
  return process.survivedSteps.has(step) && (process.lastTakenStep ?? -1) >= step;
}

export function byTime(a: Fault, b: Fault): number {
  return a.step - b.step || a.time - b.time;
}

function whenOf(call: Call, role: Role): Pick<Fault, 'step' | 'time'> {
  const { step, time } = isInBackward(role) ? (call.backward ?? call) : call;
  return { step, time };
}
