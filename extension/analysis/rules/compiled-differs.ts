/** Compiled code that deviates from its eager original. */
import type { Comparison } from '../../capture/run-schema';
import { formatError } from '../../model/format';
import { asCandidate, type Candidate } from './candidate';
import type { Run } from './cause';
import { figure } from './wording';

/** A compiler may fuse and reorder, which rounds otherwise in every operation, not once. */
const TIMES_NOISE = 20;
const FLOOR = 1e-3;

type Difference = NonNullable<Comparison['differences']>[number];

export function isWrong({ error = Infinity, noise }: Difference): boolean {
  return error > Math.max(FLOOR, TIMES_NOISE * noise);
}

export function compiledDiffers({ capture: { processes } }: Run): Candidate[] {
  return processes.flatMap(({ comparisons }) => comparisons.flatMap(candidateFrom));
}

function candidateFrom({ name, location, step, differences = [] }: Comparison): Candidate[] {
  const wrong = differences.filter(isWrong);
  const worst = wrong.find(({ of }) => of === 'output') ?? wrong.at(0);
  if (!worst) return [];
  const { of, error = NaN, noise } = worst;
  const what = of === 'output' ? `output ${worst.name}` : `the gradient of ${worst.name}`;
  const how = Number.isNaN(error) ? 'is NaN or Inf' : `is off by ${formatError(error)}`;
  const outputs = of === 'output' ? '' : ' The outputs agree.';
  const site = { id: -1, name: `torch.compile(${name})`, location };
  return asCandidate(
    {
      code: of === 'output' ? 'wrong-output' : 'wrong-gradient',
      severity: 'error',
      title: `${what} ${how} when compiled`,
      message: `compiled, ${what} ${how} against the eager run on the same arguments, where rounding moves it by ${formatError(noise)}.${outputs} This compares all that was compiled, not attention alone.`,
      fix: 'Run it eagerly for now. To narrow it down, compile with backend="aot_eager": if that agrees, the fault is in Inductor\'s kernels, and if not, look for a custom operator or a branch on torch.compiler.is_compiling().',
      figures: [
        figure(`relative difference of ${what}, compiled against eager`, error, 'measured'),
        figure('the same for eager, with weights and inputs rounded otherwise', noise, 'measured'),
      ],
    },
    { site, call: undefined, step, time: 0 },
  );
}
