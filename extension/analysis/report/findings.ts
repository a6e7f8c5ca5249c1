/** Faults and claims in, findings out: one per cause and line, the root cause first. */
import type { Capture, Site } from '../../capture/capture';
import { pageOf } from '../../model/finding-codes';
import { listed } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { Finding } from '../../protocol/report';
import { ignores, isSameLine, nameOf, placeOf } from '../read/places';
import type { CallCheck } from '../replay/check-calls';
import { type Fault, wasSurvived } from '../replay/fault';
import type { PredictedFailure } from '../replay/prediction';
import { type Candidate, isSilenced } from '../rules/candidate';
import { nonfiniteElsewhere } from '../rules/nonfinite-elsewhere';
import { predictedFindings } from '../rules/predicted';
import { circumstancesOf } from './circumstances';
import { faultCandidates } from './fault-candidates';

export interface Judgement {
  findings: Finding[];
  /** Findings that a comment in the script silences. */
  ignored: Finding[];
  /** Errors that were measured, but that rounding alone could produce. */
  excused: Fault[];
  /** The call that shows the first finding at its worst. */
  focus: number | undefined;
  /** Whether a finding accounts for the exception that ended the script. */
  explainsCrash: boolean;
  /** Weights or their gradients held NaN or Inf that attention does not account for. */
  hasNonfiniteElsewhere: boolean;
}

const TESTS_NAMED = 3;
const SEVERITIES = ['error', 'warning', 'note'];

function bySeverity(a: Pick<Finding, 'severity'>, b: Pick<Finding, 'severity'>): number {
  return SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
}

/** What ended a run comes before what it got over. */
function harmlessness({ nonfinite }: Candidate): number {
  return Number(nonfinite !== undefined && wasSurvived(nonfinite));
}

export function judge(
  capture: Capture,
  checks: CallCheck[],
  failures: PredictedFailure[],
  claimed: Candidate[],
): Judgement {
  const { candidates, excused, roots } = faultCandidates(capture, checks);
  const elsewhere = nonfiniteElsewhere(capture, roots);
  const all = [...claimed, ...candidates, ...elsewhere];
  // Consequences go first, so that a silenced cause takes its own with it.
  const heard = withoutConsequences(all)
    .filter((each) => !isSilenced(each))
    .sort(
      (a, b) =>
        bySeverity(a, b) || harmlessness(a) - harmlessness(b) || a.step - b.step || a.time - b.time,
    );
  const judgement: Judgement = {
    findings: merged(heard, capture),
    ignored: merged(all.filter(isSilenced), capture),
    excused,
    focus: heard.find(({ severity }) => severity !== 'note')?.focus,
    explainsCrash: heard.some(({ isCrash }) => isCrash),
    hasNonfiniteElsewhere: elsewhere.length > 0,
  };
  for (const { finding, location } of predictedFindings(failures)) {
    if (ignores(location, finding.code)) {
      judgement.ignored.push(finding);
    } else {
      judgement.findings.push(finding);
      judgement.focus ??= finding.evidence.call;
    }
  }
  judgement.findings.sort(bySeverity);
  return judgement;
}

const isSameCall = (a: Site, b: Site): boolean =>
  a === b ||
  JSON.stringify([a.name, a.location, a.test]) === JSON.stringify([b.name, b.location, b.test]);

/** A cause takes on the weight of what it led to. */
function withoutConsequences(candidates: Candidate[]): Candidate[] {
  const leadsTo = (cause: Candidate, effect: Candidate): boolean =>
    cause.causes !== undefined &&
    cause.causes.includes(effect.code) &&
    !(effect.causes && effect.code === cause.code) &&
    isSameCall(cause.site, effect.site) &&
    (effect.causes === undefined || cause.site === effect.site);
  const causes = candidates.filter((each) => each.causes);
  const effects = candidates.filter((each) => each.symptom && !isSilenced(each));
  return candidates
    .filter((effect) => !causes.some((cause) => leadsTo(cause, effect) && !leadsTo(effect, cause)))
    .map((cause) => {
      const effect = effects.find((each) => leadsTo(cause, each));
      return effect
        ? {
            ...cause,
            severity: 'error',
            message: `${cause.message} As a result, ${effect.symptom ?? ''}.`,
          }
        : cause;
    });
}

function merged(candidates: Candidate[], capture: Capture): Finding[] {
  const groups = groupBy(candidates, ({ code, location, site }) =>
    JSON.stringify([code, placeOf(location ?? site.location)]),
  );
  return [...groups.values()].map((group) => toFinding(group, capture));
}

function describeTests(tests: string[]): string {
  const more = tests.length > TESTS_NAMED ? [`${tests.length - TESTS_NAMED} more`] : [];
  return `It happened in ${listed([...tests.slice(0, TESTS_NAMED), ...more])}.`;
}

function toFinding(group: Candidate[], capture: Capture): Finding {
  const [first] = group;
  const { code, severity, site, step, call, layout, tiles, predicted } = first;
  const insight = first.investigate();
  const edit = insight.edit ?? first.edit;
  const { sentences, evidence } = circumstancesOf(first, capture);
  const sites = new Set(group.flatMap((each) => [each.site, ...(each.alsoAt ?? [])]));
  const alsoIn = [...new Set([...sites].map(nameOf))].filter((name) => name !== nameOf(site));
  const others = alsoIn.length ? ` and ${alsoIn.length} more` : '';
  const tests = [...new Set([...sites].flatMap(({ test }) => test ?? []))];
  const alsoInTests = tests.filter((test) => test !== site.test);
  const blamed = placeOf(first.location ?? site.location);
  const related = [
    ...(site.location ? [{ ...placeOf(site.location), message: 'The attention call.' }] : []),
    ...(first.related ?? []),
  ].filter(
    (place, at, places) =>
      ![blamed, ...places.slice(0, at)].some((each) => isSameLine(each, place)),
  );
  return {
    code,
    severity,
    ...blamed,
    title: `${code}${predicted ? ' predicted' : ''} in ${nameOf(site)}: ${first.title}`,
    message: [
      `${nameOf(site)}${others}: ${first.message}`,
      ...(insight.sentences ?? []),
      ...sentences,
      ...(tests.length > 0 ? [describeTests(tests)] : []),
    ].join(' '),
    evidence: {
      call,
      step,
      module: site.module ?? null,
      ...first.spot,
      ...evidence,
      figures: first.figures,
      ...(layout && { layout }),
      ...(tiles && { tiles }),
      ...(alsoIn.length ? { alsoIn } : {}),
      ...(site.test !== undefined && { test: site.test }),
      ...(alsoInTests.length > 0 && { alsoInTests }),
    },
    related,
    fix: {
      summary: insight.fix ?? first.fix,
      verified: insight.proof !== undefined,
      ...(insight.proof && { proof: insight.proof }),
      ...(edit && { edit }),
    },
    docs: pageOf(code),
    ...(predicted && { predicted }),
  };
}
