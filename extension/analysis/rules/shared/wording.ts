/** Phrases and figures that several rules share. */
import type { Call } from '../../../capture/capture';
import type { SourceLine } from '../../../capture/schema';
import { lastOf } from '../../../common/layouts';
import { counted, formatNumber, listed, tuple } from '../../../model/format';
import { GRADIENT_ROLES } from '../../../model/roles';
import type { TracedTensor } from '../../../protocol/layouts';
import type { Figure, Finding } from '../../../protocol/report';
import { TENSOR_NAMES, titleOf } from '../../../text/names';
import { isUnderNoise, relativeError } from '../../replay/compare';
import type { Fault, FaultGroup } from '../../replay/fault';

export function figure(label: string, value: number, basis: Figure['basis']): Figure {
  return { label, value: Number.isFinite(value) ? value : formatNumber(value), basis };
}

export function related(line: SourceLine | undefined, message: string): Finding['related'] {
  return line ? [{ file: line.file, line: line.line, message }] : [];
}

export function valueName({ call, role }: Fault): 'NaN' | 'Inf' {
  const roles: readonly Fault['role'][] = GRADIENT_ROLES.some((gradient) => gradient === role)
    ? GRADIENT_ROLES
    : [role];
  return roles.some((each) => call.tensors[each]?.nonfinite?.nan) ? 'NaN' : 'Inf';
}

/** "gradients are wrong from step 0 and NaN at step 2" */
export function symptom({ first, worst, onsetKnown }: FaultGroup): string {
  const subject = ({ role }: Fault): string => (role === 'out' ? 'the output is' : 'gradients are');
  const wrong = `${subject(first)} wrong ${onsetKnown ? 'from' : 'by'} step ${first.step}`;
  if (worst.kind === 'inaccurate') return wrong;
  const nonfinite = `${valueName(worst)} at step ${worst.step}`;
  if (first.kind !== 'inaccurate') return `${subject(worst)} ${nonfinite}`;
  return `${wrong} and ${subject(worst) === subject(first) ? '' : `${subject(worst)} `}${nonfinite}`;
}

export function faultFigures(fault: Fault): Figure[] {
  const { call, role, step, replay } = fault;
  const name = TENSOR_NAMES[role];
  const nonfinite = call.tensors[role]?.nonfinite;
  if (nonfinite) {
    return [
      figure(`NaN values in ${name} at step ${step}`, nonfinite.nan, 'measured'),
      figure(`Inf values in ${name} at step ${step}`, nonfinite.inf, 'measured'),
    ].filter(({ value }) => value !== 0);
  }
  if (replay?.plainDistance === undefined) return [];
  const { distance, size, allowed, plainDistance, modelledDistance } = replay;
  // A ratio to next to nothing says little, so norms stand in for it.
  const isAbsolute = isUnderNoise(replay) || size === 0;
  const error = (label: string, value: number): Figure =>
    figure(`${label} at step ${step}`, isAbsolute ? value : relativeError(value, size), 'replayed');
  return [
    ...(isAbsolute ? [error(`norm of the true ${name.replace('the ', '')}`, size)] : []),
    error(`${isAbsolute ? 'norm of the' : 'relative'} error of ${name} against float64`, distance),
    error('the same for a plain softmax of float32 scores', plainDistance),
    ...(modelledDistance === undefined
      ? []
      : [
          error(
            `the same for a model of the ${call.backend ?? ''} backend's rounding`,
            modelledDistance,
          ),
        ]),
    { ...error('the most that passes as rounding', allowed), basis: 'derived' },
  ];
}

export function groupFigures({ first, worst }: FaultGroup): Figure[] {
  return [...new Set([first, worst])].flatMap(faultFigures);
}

/** "384 NaN values" */
export function amountOf({ call, role }: Fault): string {
  const { nan = 0, inf = 0 } = call.tensors[role]?.nonfinite ?? {};
  return listed([
    ...(nan ? [counted(nan, 'NaN value')] : []),
    ...(inf ? [counted(inf, 'Inf value')] : []),
  ]);
}

export function strideFigure(tensor: TracedTensor): Figure {
  const { shape, strides } = lastOf(tensor);
  const label = `strides of ${titleOf(tensor.name)}, of shape ${tuple(shape)}`;
  return { label, value: tuple(strides), basis: 'measured' };
}

export function whereMade({ provenance, written }: Call): Finding['related'] {
  return [
    ...related(provenance?.maskMadeAt, 'Where the mask was last computed.'),
    ...(written?.terms ?? []).flatMap(({ location }) => related(location, 'A mask is applied.')),
  ];
}
