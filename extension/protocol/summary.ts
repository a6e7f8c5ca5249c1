/** A report's parts in words, the same in the terminal, the editor and the panel. */
import { counted, formatNumber } from '../model/format';
import { TENSOR_NAMES } from './heatmap';
import type { Evidence, Figure, Report } from './report';

export function describeEngine(engine: Report['engine']): string {
  if (engine.kind === 'dawn') return `Dawn on ${engine.adapter}`;
  return engine.kind === 'cpu'
    ? `the float64 reference on the CPU (${engine.reason})`
    : engine.reason;
}

/** Says how far a clean verdict reaches. */
export function describeClean({ coverage: { sites, steps, nonfiniteElsewhere } }: Report): string {
  const inSteps = steps > 0 ? ` in ${counted(steps, 'step')}` : '';
  if (nonfiniteElsewhere)
    return `No fault in attention${inSteps}, but other gradients are NaN or Inf`;
  const compared = sites.filter((site) => site.compared === 'gradients').length;
  if (compared === sites.length) return `No fault found${inSteps}`;
  if (compared > 0) {
    return `No fault found${inSteps}; gradients compared at ${compared} of ${counted(sites.length, 'site')}`;
  }
  return `No NaN or Inf${inSteps}; gradients were not compared`;
}

export function figureValue({ value }: Figure): string {
  return typeof value === 'number' ? formatNumber(value, 3) : value;
}

export function describeWhere({ step, sample, head, row, tensor }: Evidence): string {
  return `step ${step}, sample ${sample}, head ${head}, row ${row} of ${TENSOR_NAMES[tensor]}`;
}

/** Whether a clean verdict holds without a caveat. */
export function isWhollyClean({ coverage }: Report): boolean {
  return (
    !coverage.nonfiniteElsewhere && coverage.sites.every((site) => site.compared === 'gradients')
  );
}
