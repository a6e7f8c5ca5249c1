/** Compiled code that deviates from its eager original. */
import type { Comparison } from '../../capture/run-schema';
import { formatError } from '../../model/format';
import { isWrong } from '../read/compiled';
import { type Detection, type Rule, siteNamed } from './rule';
import { figure } from './shared/wording';

export const compiledDiffers: Rule = ({ capture }) =>
  capture.processes.flatMap(({ comparisons }) => comparisons.flatMap((each) => check(each) ?? []));

function check({ name, location, step, differences = [] }: Comparison): Detection | undefined {
  const wrong = differences.filter(isWrong);
  const worst = wrong.find(({ of }) => of === 'output') ?? wrong.at(0);
  if (!worst) return undefined;
  const { of, error = NaN, noise } = worst;
  const what = of === 'output' ? `output ${worst.name}` : `the gradient of ${worst.name}`;
  const how = Number.isNaN(error) ? 'is NaN or Inf' : `is off by ${formatError(error)}`;
  const outputs = of === 'output' ? '' : ' The outputs agree.';
  return {
    code: of === 'output' ? 'wrong-output' : 'wrong-gradient',
    severity: 'error',
    title: `${what} ${how} when compiled`,
    message: `compiled, ${what} ${how} against the eager run on the same arguments, where rounding moves it by ${formatError(noise)}.${outputs} This compares all that was compiled, not attention alone.`,
    fix: 'Run it eagerly for now. To narrow it down, compile with backend="aot_eager": if that agrees, the fault is in Inductor\'s kernels, and if not, look for a custom operator or a branch on torch.compiler.is_compiling().',
    figures: [
      figure(`relative difference of ${what}, compiled against eager`, error, 'measured'),
      figure('the same for eager, with weights and inputs rounded otherwise', noise, 'measured'),
    ],
    at: { site: siteNamed(`torch.compile(${name})`, location), step, time: 0 },
  };
}
