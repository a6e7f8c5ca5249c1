/** Phrases and figures that several causes share. */
import type { SourceLine } from '../../capture/schema';
import { counted, formatNumber, listed } from '../../model/format';
import { GRADIENT_ROLES, TENSOR_NAMES } from '../../protocol/heatmap';
import type { Figure, Finding } from '../../protocol/report';
import type { Fault } from '../fault';
import type { Case } from './cause';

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
export function symptom({ first, worst, onsetKnown }: Case): string {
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
  if (replay?.plainError === undefined) return [];
  return [
    figure(`relative error of ${name} against float64 at step ${step}`, replay.error, 'replayed'),
    figure(
      `the same for a plain softmax of float32 scores at step ${step}`,
      replay.plainError,
      'replayed',
    ),
    ...(replay.modelledError === undefined
      ? []
      : [
          figure(
            `the same for a model of the ${call.backend ?? ''} backend's rounding at step ${step}`,
            replay.modelledError,
            'replayed',
          ),
        ]),
  ];
}

export function caseFigures({ first, worst }: Case): Figure[] {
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
