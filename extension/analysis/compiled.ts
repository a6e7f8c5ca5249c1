/** What ran in place of compiled code, and whether the compiled code agrees with its original. */
import type { Capture, Process } from '../capture/capture';
import type { Comparison } from '../capture/run-schema';
import { counted, formatError, shortPlace } from '../model/format';
import type { Coverage } from '../protocol/report';
import type { Candidate } from './candidates';
import { figure } from './causes/wording';
import { asCandidate } from './claims';

/** A compiler may fuse and reorder, which rounds otherwise in every operation, not once. */
const TIMES_NOISE = 20;
const FLOOR = 1e-3;

const NOT_COMPARED: Record<NonNullable<Comparison['skipped']>, string> = {
  ranks: 'that needs a single process',
  trains: 'it runs a backward pass of its own',
  'no-gradient': 'nothing that it returns has a gradient',
  random: 'its outputs differ, but it draws random numbers: set dropout to 0',
  nonfinite: 'the eager gradients are not finite',
  raised: 'the comparison raised',
};

type Difference = NonNullable<Comparison['differences']>[number];

function isWrong({ error = Infinity, noise }: Difference): boolean {
  return error > Math.max(FLOOR, TIMES_NOISE * noise);
}

export function comparisonCandidates({ processes }: Capture): Candidate[] {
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

export function compiledCoverage({ processes }: Capture): Coverage['compiled'] {
  const all = processes.flatMap(({ comparisons }) => comparisons);
  if (all.length > 0 && all.every(({ differences }) => differences)) return 'compared';
  return processes.find(({ compiledAs }) => compiledAs)?.compiledAs;
}

export function compiledNotes({ processes, calls }: Capture): string[] {
  const ran: Process['compiledAs'] = processes.find(({ compiledAs }) => compiledAs)?.compiledAs;
  const comparisons = processes.flatMap((process) => process.comparisons);
  if (calls.some((call) => call.inCompiledCode) || ran === 'compiled') {
    const seen = calls.some((call) => call.inCompiledCode)
      ? 'Its fused attention kernels were checked, from their backward calls, which do not show their lines. Attention that the compiler fused itself, flex_attention included, was not seen'
      : 'Attention inside it was not seen';
    return [`torch.compile's own code ran. ${seen}: --compile eager checks eager stand-ins.`];
  }
  if (ran === undefined) return [];
  if (comparisons.length === 0) {
    return [
      'Eager stand-ins were checked in place of compiled code, whose kernels never ran. Some gradients go wrong only when compiled: --compile compare compares the two.',
    ];
  }
  return [
    'Eager stand-ins were checked in place of compiled code.',
    ...new Set(comparisons.map(describeComparison)),
  ];
}

function describeComparison(comparison: Comparison): string {
  const { name, location, step, skipped, raised, tensors = 0, differences = [] } = comparison;
  const which = `Compiled ${name}${location ? ` at ${shortPlace(location)}` : ''}`;
  if (skipped) {
    const detail = raised ? ` ${raised.split('\n')[0].replace(/\.$/, '')}` : '';
    return `${which} was not compared with its stand-in: ${NOT_COMPARED[skipped]}${detail}.`;
  }
  const outcome = differences.some(isWrong) ? 'differs from' : 'agrees with';
  return `${which} ${outcome} its stand-in at step ${step}, over ${counted(tensors, 'output and gradient tensor')}.`;
}
