/** The words for a comparison that the terminal and the panel share. */
import { counted, formatError, formatNumber, shortPlace } from '../model/format';
import { RUN_NAMES } from '../model/roles';
import type {
  Cause,
  CodeLine,
  FirstDifference,
  FirstModule,
  MatchedBy,
  RunComparison,
  RunFacts,
  SiteName,
  SitePair,
  Stage,
  Unmatched,
} from '../protocol/comparison';
import { listSites, paragraphs } from './terminal';

const STAGES: Record<Stage, string> = {
  inputs: 'the inputs differ',
  arguments: 'it is called differently',
  output: 'the output differs',
  'grad-output': 'grad_output differs',
  gradients: 'the gradients differ',
  amplified: 'it amplifies rounding',
  raised: 'one run raises',
  graph: 'only one run has a gradient',
  'model-output': "the model's output differs",
  loss: 'the loss differs',
};

const GUESSES: Partial<Record<MatchedBy, string>> = {
  shape: 'paired only by shape and order',
  order: 'paired only by order',
};

export function describeRun({ command, torch, steps, calls, endedBy }: RunFacts): string {
  return [
    shortCommand(command),
    torch && `PyTorch ${torch}`,
    counted(steps, 'step'),
    counted(calls, 'call'),
    endedBy && `ended by ${endedBy}`,
  ]
    .filter(Boolean)
    .join(', ');
}

export function shortCommand(command: string[]): string {
  return command.map((word) => word.replace(/^(\/|[a-z]:\\).*[\\/]/i, '')).join(' ');
}

export function describeSite({ name, rank }: SiteName): string {
  return rank === undefined ? name : `rank ${rank}, ${name}`;
}

export function describeOutcome({ partsAt }: SitePair): string {
  return partsAt ? `at step ${partsAt.step} ${STAGES[partsAt.stage]}` : 'no difference';
}

export function describeExtent({ calls, byValue, matchedBy }: SitePair): string {
  const extent = `${counted(calls, 'call')}, ${byValue} by value`;
  return [extent, GUESSES[matchedBy]].filter(Boolean).join('; ');
}

export function describeUnmatched({ run, calls, reason }: Unmatched): string {
  return `${counted(calls, 'call')} of ${run} not compared: ${reason}`;
}

export function causesOf({ cause, otherCauses }: FirstDifference): Cause[] {
  return cause ? [cause, ...otherCauses] : [];
}

export function describeProof({ verified, before, after }: Cause): string {
  const from = before === undefined ? '' : ` from ${formatError(before)}`;
  if (after === undefined) return 'Not verified: it was not undone.';
  return verified
    ? `Verified: with its causes undone, the call's error falls${from} to ${formatError(after)}.`
    : `Not verified: undoing it takes the call's error only${from} to ${formatError(after)}.`;
}

/** Only where a cause was looked for. */
export function describeNoCause({ cause, stage }: FirstDifference): string | undefined {
  const isForward = ['inputs', 'arguments', 'output', 'model-output'].includes(stage);
  return !cause && isForward ? 'No known cause fits.' : undefined;
}

/** The first pass's outputs, and any later one that differs first. */
export function describeOutputs({ outputs = [], first }: RunComparison): string[] {
  // The first difference has its own sentence.
  const told = first?.stage === 'model-output' ? 'output' : first?.stage;
  const [own, losses] = (['output', 'loss'] as const).map((kind) =>
    outputs.filter((each) => each.kind === kind),
  );
  const shown = [
    own.find(({ agrees }) => !agrees) ?? own.toSorted((a, b) => b.relative - a.relative).at(0),
    losses.at(0),
  ];
  return shown.flatMap((each) => {
    if (!each || each.kind === told) return [];
    const { names, relative, values, agrees } = each;
    if (values)
      return `The loss is ${formatNumber(values[0], 6)} in A, and ${formatNumber(values[1], 6)} in B.`;
    const name = names.find((own) => own !== 'output');
    const size =
      relative === 0
        ? 'are equal'
        : `differ by about ${formatError(relative)}${agrees ? ', which rounding could explain' : ''}`;
    return `The models' outputs${name ? ` (${name})` : ''} ${size}.`;
  });
}

function codeLines(sides: (CodeLine | null | undefined)[]): string[] {
  return [1, 0].flatMap((side) => {
    const line = sides[side];
    return line?.file
      ? [`  ${RUN_NAMES[side]}: ${line.file}:${line.line}`, `       ${line.text}`]
      : [];
  });
}

function formatModule(module: FirstModule | undefined, lead?: string): string[] {
  return module
    ? [[lead, module.message].filter(Boolean).join(' '), ...codeLines(module.sides)]
    : [lead ?? []].flat();
}

export function formatComparison(comparison: RunComparison): string {
  const { title, message, runs, given = [], first, sites, unmatched, notes } = comparison;
  const isExplained = Boolean(first?.cause ?? first?.module) || given.length > 0;
  const places = first && !isExplained ? sites[first.site].sides : [];
  return paragraphs([
    [
      `${title}.`,
      `  ${message}`,
      ...(first && !first.cause ? first.changes : []).map((change) => `  - ${change}`),
      ...places.map(
        ({ file, line }, side) =>
          `  ${RUN_NAMES[side]}: call ${first?.calls[side] ?? ''}${file && `, ${file}:${line}`}`,
      ),
    ],
    ...(first ? causesOf(first) : []).map((cause) => [
      `[${cause.code}] ${cause.message}.`,
      ...codeLines([cause.reference, cause.library ?? cause]),
      ...(cause.library ? [`  B calls it from ${cause.file}:${cause.line}.`] : []),
      `  ${describeProof(cause)}`,
    ]),
    formatModule(first?.module, first && given.length === 0 ? describeNoCause(first) : undefined),
    formatModule(first?.afterwards?.module, first?.afterwards?.message),
    describeOutputs(comparison),
    [
      ...listSites(isExplained ? [] : sites, (pair) => {
        const names = new Set(pair.sides.map(siteAt));
        return `${[...names].join(' / ')}: ${describeOutcome(pair)} (${describeExtent(pair)})`;
      }),
      ...listSites(unmatched, (each) => `${siteAt(each)}: ${describeUnmatched(each)}`),
      ...notes,
    ],
    runs.flatMap((run, side) => [`${RUN_NAMES[side]}: ${describeRun(run)}`, `   ${run.capture}`]),
  ]);
}

function siteAt(site: SiteName): string {
  return site.file ? `${describeSite(site)} at ${shortPlace(site)}` : describeSite(site);
}
