/** What every proof of a fix needs: a head small enough to model, and the verdict on the model. */
import type { Head } from '../../../kernels/attention';
import { replayAs } from '../../../kernels/backend-replay';
import { withQueries } from '../../../kernels/masking';
import type { Call, TensorSource } from '../../capture/capture';
import { type Backend, BACKENDS } from '../../model/backend-choice';
import { formatError } from '../../model/format';
import type { Floats } from '../../model/matrix';
import type { FloatDtype } from '../../model/precision';
import { QKV_GRADIENTS } from '../../model/roles';
import type { Proof } from '../../protocol/report';
import { TENSOR_NAMES } from '../../text/names';
import { CallReader } from '../read/call-reader';
import {
  dtypeOf,
  type HeadGroup,
  isReplayable,
  type Result,
  type ResultRole,
} from '../read/head-group';
import { affordableRows, MISTAKES_WORK } from '../read/sampling';
import { confirm, errorRank, isUnderNoise, jointError, type Measure, workOfGroup } from './compare';
import type { Fault } from './fault';

/** Some queries of a head, under another mask. */
export function withRows(head: Head, rows: number[], biasOf: (row: number) => Floats): Head {
  const values = new Float64Array(rows.length * head.keys);
  rows.forEach((row, at) => {
    values.set(biasOf(row), at * head.keys);
  });
  return withUsableGradient({ ...withQueries(head, rows), bias: { values, rowStride: head.keys } });
}

/** After a NaN output grad_output is NaN too, and says nothing about the fix. */
function withUsableGradient(head: Head): Head {
  return head.gradOut?.every(Number.isFinite) ? head : { ...head, gradOut: undefined };
}

/** The rows of a fault's head that can be modelled, the faulty ones among them. */
export function headOf(
  fault: Fault,
  source: TensorSource,
): { head: Head; rows: number[] } | undefined {
  if (!isReplayable(fault.call) || fault.call.written?.alteredBy) return undefined;
  const { peak = fault, outOfRange } = fault.replay ?? {};
  const head = new CallReader(fault.call, source).head(outOfRange ?? peak);
  const faulty = [peak.row, outOfRange?.row ?? 0, fault.row].filter((row) => row < head.queries);
  const rows = [...new Set([...affordableRows(head), ...faulty])].sort((a, b) => a - b);
  return { head: withUsableGradient(withQueries(head, rows)), rows };
}

export function backendOf({ backend, traits }: Call): Backend {
  return BACKENDS.find((each) => each === backend) ?? (traits.isPlainAutograd ? 'math' : 'flash');
}

/** How a backend's results on this head would be judged. */
export function modelError(
  backend: Backend,
  call: Call,
  head: Head,
  dtype: FloatDtype = dtypeOf(call),
): { isCorrect: boolean; of: (role: ResultRole) => number; joint: number } {
  const { out, gradients } = replayAs(backend, dtype === 'float64' ? 'float32' : dtype, head);
  const result = (role: ResultRole, columns: number, measured: Floats | undefined): Result[] =>
    measured ? [{ role, members: [0], columns, measured }] : [];
  const results = [
    ...result('out', head.valueDim, out),
    ...result('dq', head.headDim, gradients?.dq),
    ...result('dk', head.headDim, gradients?.dk),
    ...result('dv', head.valueDim, gradients?.dv),
  ];
  const comparison = confirm({
    dtype,
    heads: [{ index: { sample: 0, head: 0 }, head }],
    results,
  });
  const { measures } = comparison;
  return {
    joint: jointError(comparison),
    isCorrect: measures.every(({ state }) => state === 'agrees'),
    of: (role) => (measures.find((each) => each.role === role) ?? measures[0]).error,
  };
}

/** From the fault as it was measured to the model's error after the change, if that is sound. */
export function proofOf(
  change: string,
  { kind, role, replay, call }: Fault,
  after: ReturnType<typeof modelError>,
): Proof | undefined {
  if (!after.isCorrect) return undefined;
  const shown = QKV_GRADIENTS.find((each) => each === role) ?? 'out';
  if (kind === 'inaccurate' && replay && shown !== 'out' && isUnderNoise(replay)) {
    const [before, measure] = [formatError(replay.jointError), "the error of the head's gradients"];
    return { change, measure, before, after: formatError(after.joint) };
  }
  const nonfinite = call.tensors[role]?.nonfinite?.nan ? 'NaN' : 'Inf';
  return {
    change,
    measure: `the error of ${TENSOR_NAMES[shown]}`,
    before: kind === 'inaccurate' && replay ? formatError(replay.error) : nonfinite,
    after: formatError(after.of(shown)),
  };
}

/** Judges the corrected results as the kernel's own were judged. */
export function prove(
  change: string,
  headGroup: HeadGroup,
  corrected: (measure: Measure) => Measure['measured'],
): Proof | undefined {
  if (workOfGroup(headGroup) > MISTAKES_WORK) return undefined;
  const { measures } = confirm(headGroup);
  const after = confirm({
    ...headGroup,
    results: measures.map((each) => ({ ...each, measured: corrected(each) })),
  }).measures;
  const wrong = [...measures.keys()].filter((at) => measures[at].state === 'wrong');
  if (wrong.length === 0 || after.some(({ state }) => state !== 'agrees')) return undefined;
  const worst = wrong.reduce((a, b) => (errorRank(measures[b]) > errorRank(measures[a]) ? b : a));
  return {
    change,
    measure: `the error of ${TENSOR_NAMES[measures[worst].role]}`,
    before: formatError(measures[worst].error),
    after: formatError(after[worst].error),
  };
}
