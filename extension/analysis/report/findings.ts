/** Turns detections into findings: one for each cause and line, the root cause first. */
import type { Capture, Site } from '../../capture/capture';
import { pageOf } from '../../model/finding-codes';
import { listed } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { Finding } from '../../protocol/report';
import { isSameLine, nameOf, placeOf } from '../read/places';
import { type Fault, wasSurvived } from '../replay/fault';
import { circumstancesOf, nonfiniteOf } from './circumstances';
import { isSilenced, type Located } from './run-rules';
import { withExperimentsAsEvidence } from './with-experiments';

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
  /** Weights or their gradients held NaN or Inf that no attention call explains. */
  hasNonfiniteElsewhere: boolean;
}

const TESTS_NAMED = 3;
const SEVERITIES = ['error', 'warning', 'note'];

function bySeverity(a: Pick<Finding, 'severity'>, b: Pick<Finding, 'severity'>): number {
  return SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
}

/** What was measured comes before what is predicted, and what ended a run before what it survived. */
function urgencyOf(detection: Located): number {
  const nonfinite = nonfiniteOf(detection);
  return detection.predicted ? -2 : -Number(nonfinite !== undefined && wasSurvived(nonfinite));
}

export function judge(all: Located[], capture: Capture): Omit<Judgement, 'excused'> {
  // Consequences are dropped first, so that a silenced cause silences them too.
  const reported = withoutConsequences(withExperimentsAsEvidence(all))
    .filter((each) => !isSilenced(each))
    .sort(
      (a, b) =>
        bySeverity(a, b) ||
        urgencyOf(b) - urgencyOf(a) ||
        a.at.step - b.at.step ||
        a.at.time - b.at.time,
    );
  const { faults, call } = reported.find(({ severity }) => severity !== 'note')?.at ?? {};
  return {
    findings: merged(reported, capture),
    ignored: merged(all.filter(isSilenced), capture),
    focus: (faults?.worst.call ?? call)?.id,
    explainsCrash: reported.some(({ isCrash }) => isCrash),
    hasNonfiniteElsewhere: all.some(({ code, at }) => code === 'nonfinite-grad' && !at.call),
  };
}

const isSameCall = (a: Site, b: Site): boolean =>
  a === b ||
  JSON.stringify([a.name, a.location, a.test]) === JSON.stringify([b.name, b.location, b.test]);

/** A cause becomes an error if it led to wrong numbers. */
function withoutConsequences(detections: Located[]): Located[] {
  const leadsTo = (cause: Located, effect: Located): boolean =>
    cause.causes !== undefined &&
    cause.causes.includes(effect.code) &&
    !(effect.causes && effect.code === cause.code) &&
    isSameCall(cause.at.site, effect.at.site) &&
    (effect.causes === undefined || cause.at.site === effect.at.site);
  const causes = detections.filter((each) => each.causes);
  const effects = detections.filter((each) => each.at.symptom && !isSilenced(each));
  return detections
    .filter((effect) => !causes.some((cause) => leadsTo(cause, effect) && !leadsTo(effect, cause)))
    .map((cause) => {
      const effect = effects.find((each) => leadsTo(cause, each));
      return effect
        ? {
            ...cause,
            severity: 'error',
            message: `${cause.message} As a result, ${effect.at.symptom ?? ''}.`,
          }
        : cause;
    });
}

function merged(detections: Located[], capture: Capture): Finding[] {
  const groups = groupBy(detections, ({ code, location, at, predicted }) =>
    JSON.stringify([code, placeOf(location ?? at.site.location), Boolean(predicted)]),
  );
  return [...groups.values()].map((group) => toFinding(group, capture));
}

function describeTests(tests: string[]): string {
  const more = tests.length > TESTS_NAMED ? [`${tests.length - TESTS_NAMED} more`] : [];
  return `It happened in ${listed([...tests.slice(0, TESTS_NAMED), ...more])}.`;
}

function toFinding(group: Located[], capture: Capture): Finding {
  const first = { ...group[0], ...group[0].refine?.() };
  const { code, severity, predicted, shows } = first;
  const { site, step, call, layout, tiles } = first.at;
  const [proof, edit] = [first.prove?.(), first.findEdit?.() ?? first.edit];
  const { sentences, evidence } = circumstancesOf(first, capture);
  const sites = group.flatMap(({ at }) => [
    at.site,
    ...(at.faults?.all ?? []).map((each) => each.call.site),
  ]);
  const alsoIn = [...new Set(sites.map(nameOf))].filter((name) => name !== nameOf(site));
  const others = alsoIn.length ? ` and ${alsoIn.length} more` : '';
  const tests = [...new Set(sites.flatMap(({ test }) => test ?? []))];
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
      ...(first.addition ? [first.addition] : []),
      ...sentences,
      ...(tests.length > 0 ? [describeTests(tests)] : []),
    ].join(' '),
    evidence: {
      call: call?.id,
      step,
      module: site.module ?? null,
      ...first.spot,
      ...evidence,
      ...first.evidence,
      figures: first.figures,
      ...(layout && shows && { layout: { id: layout.id, ...shows } }),
      ...(tiles && { tiles }),
      ...(alsoIn.length > 0 && { alsoIn }),
      ...(site.test !== undefined && { test: site.test }),
      ...(alsoInTests.length > 0 && { alsoInTests }),
    },
    related,
    fix: {
      summary: first.fix,
      verified: proof !== undefined,
      ...(proof && { proof }),
      ...(edit && { edit }),
    },
    docs: pageOf(code),
    ...(predicted && { predicted }),
  };
}
