/** Whether a trial took again the measurement that made a finding, and what it read. */
import { counted, formatError, shortPlace } from '../../model/format';
import type { CallSite, Finding, FindingCode, Report } from '../../protocol/report';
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

export function measuredAgain(finding: Finding, runs: Runs): Measurement {
  const { gap, figure } = atSites(finding, runs);
  return { gap: runGap(finding, runs) ?? gap, figure };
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
