/** The words for a comparison that the terminal and the panel share. */
import { counted, shortPlace } from '../model/format';
import { RUN_NAMES } from '../model/roles';
import type {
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

export function formatComparison(comparison: RunComparison): string {
  const { title, message, runs, first, sites, unmatched, notes } = comparison;
  const places = first ? sites[first.site].sides : [];
  return paragraphs([
    [
      `${title}.`,
      `  ${message}`,
      ...(first?.changes ?? []).map((change) => `  - ${change}`),
      ...places.map(
        ({ file, line }, side) =>
          `  ${RUN_NAMES[side]}: call ${first?.calls[side] ?? ''}${file && `, ${file}:${line}`}`,
      ),
    ],
    [
      ...listSites(sites, (pair) => {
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
