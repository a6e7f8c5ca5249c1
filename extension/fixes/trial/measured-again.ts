/** Whether a trial took again the measurement that made a finding, and what it read. */
import { counted, formatError, shortPlace } from '../../model/format';
import type { Property } from '../../model/properties';
import type {
  CallSite,
  ExperimentCoverage,
  Finding,
  FindingCode,
  Report,
} from '../../protocol/report';
import type { Trial } from '../../protocol/trial';
import type { PlaceTest } from './copy';

export interface Measurement {
  /** Why the finding could not have appeared in the trial. It follows "because". */
  gap?: string;
  figure?: Trial['figure'];
}

export interface Runs {
  before: Report;
  after: Report;
  isSamePlace: PlaceTest;
}

const DEPTHS = ['nothing', 'output', 'gradients'];
/** These are found by comparing a call with its replay. */
const WRONG_NUMBERS: FindingCode[] = [
  'wrong-output',
  'wrong-gradient',
  'stride-mismatch',
  'inplace-modified',
];

const ABOUT_MODELS: FindingCode[] = ['leak', 'cache-mismatch', 'position-encoding', 'no-gradient'];
const MEASURES: Record<Exclude<Property, 'gradients'>, string> = {
  future: 'the effect of later tokens on a prediction',
  sample: 'the effect of other samples on a prediction',
  padding: 'the effect of padding on a prediction',
  document: 'the effect of other documents on a prediction',
  cache: 'the difference between decoding and a full pass',
  positions: 'the error in rotary positions',
};

export function measuredAgain(finding: Finding, runs: Runs): Measurement {
  const { property } = finding.evidence;
  const experiment = property && inExperiment(property, runs);
  // A rule about one call may quote an experiment, and then both must be repeated.
  const sites = ABOUT_MODELS.includes(finding.code) ? {} : atSites(finding, runs);
  return {
    gap: runGap(finding, runs) ?? experiment?.gap ?? sites.gap,
    figure: experiment?.figure ?? sites.figure,
  };
}

/** A finding does not name its model, so the property must hold in each one where it failed. */
function inExperiment(property: Property, { before, after }: Runs): Measurement {
  const entriesOf = ({ coverage }: Report): ExperimentCoverage[] =>
    coverage.experiments?.filter((each) => each.property === property) ?? [];
  const pairs = entriesOf(before)
    .filter(({ outcome }) => outcome === 'failed')
    .map((then) => ({ then, now: entriesOf(after).find(({ model }) => model === then.model) }));
  const { then, now } = pairs.find((pair) => pair.now?.outcome !== 'held') ?? pairs.at(0) ?? {};
  if (!then || !now || now.outcome === 'untested')
    return { gap: `the experiment was not made again${now?.reason ? `, as ${now.reason}` : ''}` };
  const gap = now.outcome === 'failed' ? `the experiment on ${now.model} still fails` : undefined;
  // For gradients, the change only shows that the weights matter.
  const figure =
    property === 'gradients'
      ? { label: 'the test that the weights get gradients', before: 'failed', after: now.outcome }
      : {
          label: MEASURES[property],
          before: formatError(then.change ?? 0),
          after: formatError(now.change ?? 0),
        };
  return { gap, figure };
}

function runGap({ evidence, predicted }: Finding, { before, after }: Runs): string | undefined {
  const { steps, predictionIncomplete } = after.coverage;
  if (steps < Math.min(before.coverage.steps, evidence.step + 1))
    return `the run ended after ${counted(steps, 'step')}, and the fault was at step ${evidence.step}`;
  return predicted && predictionIncomplete ? 'the prediction could not be made in full' : undefined;
}

/** Every site, if the finding names none. */
function sitesOf(finding: Finding, { calls }: Report): CallSite[] {
  const { module, alsoIn = [] } = finding.evidence;
  const named = calls.filter(
    (site) =>
      (site.module !== null && [module, ...alsoIn].includes(site.module)) ||
      [finding, ...finding.related].some(
        ({ file, line }) => file === site.file && line === site.line,
      ),
  );
  return named.length > 0 ? named : calls;
}

function atSites(finding: Finding, { before, after, isSamePlace }: Runs): Measurement {
  const errors = { before: [] as number[], after: [] as number[] };
  for (const site of sitesOf(finding, before)) {
    const then = before.coverage.sites[site.site];
    const again = after.calls
      .filter(
        (each) =>
          (['module', 'rank', 'test'] as const).every((key) => each[key] === site[key]) &&
          isSamePlace(site, each) &&
          (each.count > 0 || site.count === 0),
      )
      .map((each) => after.coverage.sites[each.site]);
    const name = `the attention call at ${shortPlace(site)}`;
    if (again.length === 0) return { gap: `${name} was not seen again` };
    if (again.every(({ compared }) => DEPTHS.indexOf(compared) < DEPTHS.indexOf(then.compared)))
      return { gap: `the ${then.compared} of ${name} could not be compared again` };
    if (!then.hasUnreadCalls && again.some(({ hasUnreadCalls }) => hasUnreadCalls))
      return { gap: `${name} could no longer be read` };
    errors.before.push(then.largestError ?? NaN);
    errors.after.push(...again.flatMap(({ largestError }) => largestError ?? []));
  }
  const [first, second] = [errors.before, errors.after].map((each) => Math.max(...each));
  if (!WRONG_NUMBERS.includes(finding.code) || !Number.isFinite(first + second)) return {};
  const label = 'the largest error against the replay';
  return { figure: { label, before: formatError(first), after: formatError(second) } };
}
