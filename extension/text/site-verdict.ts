/** What a diagnosis says of one attention call in the source, which may be several sites. */
import { counted, formatError, formatNumber, listed, shortPlace } from '../model/format';
import { groupBy } from '../model/group-by';
import type { Diagnosis } from '../protocol/engine-messages';
import type { CallSite, Finding, Severity } from '../protocol/report';
import { nameHead, notableHeadOf } from './heads';
import { callShare, describeShares, LARGE_ERROR, sharesOf } from './shares';

export interface SiteVerdict {
  mark: Severity | 'pass';
  text: string;
  /** What was left out, or the finding in full. */
  detail: string;
  /** Such as "largest score 12". */
  figures: string[];
  /** What a click opens. */
  opening: { finding: number } | { site: number };
}

export function verdictOn(sites: CallSite[], diagnosis: Diagnosis): SiteVerdict {
  const { findings, coverage } = diagnosis.report;
  const figures = figuresOf(sites, diagnosis);
  const finding = findings.find(
    (each) => each.severity !== 'note' && sites.some((site) => concerns(each, site, diagnosis)),
  );
  if (finding) {
    const { severity: mark, code, title, message: detail } = finding;
    const text = isAt(finding, sites[0]) ? title : `${code}: see ${shortPlace(finding)}`;
    return { mark, text, detail, figures, opening: { finding: findings.indexOf(finding) } };
  }
  const covered = sites.map(({ site }) => coverage.sites[site]);
  const detail = [...new Set(covered.flatMap(({ skipped }) => skipped))].join('\n');
  const failed = diagnosis.overview.calls.find(
    ({ site, state }) =>
      (state === 'nonfinite' || state === 'wrong') && sites.some((each) => each.site === site),
  );
  const { movedFirst, largest } = diagnosis.report.heads ?? {};
  const shown = [failed, movedFirst, largest].find((each) =>
    sites.some(({ site }) => site === each?.site),
  );
  const rest = { detail, figures, opening: { site: (shown ?? sites[0]).site } };
  if (failed) {
    const what = failed.state === 'wrong' ? 'Differs from the replay' : 'NaN or Inf';
    return {
      mark: 'note',
      text: `${what} at step ${failed.step}; no cause is reported here`,
      ...rest,
    };
  }
  if (covered.some(({ compared }) => compared !== 'gradients')) {
    const why = detail && `: ${detail.split(/[;\n]/)[0]}`;
    return { mark: 'note', text: `Gradients not compared${why}`, ...rest };
  }
  const error = Math.max(...covered.map(({ largestError = 0 }) => largestError));
  const calls = callShare(covered, diagnosis.report.calls);
  const leftOut = describeShares(sharesOf(covered));
  const inCalls = describeShares([calls]).at(0) ?? counted(calls.seen, 'call');
  const text = `Within ${formatError(error)} of the replay in ${listed([inCalls, ...leftOut])}`;
  if (covered.some(({ hasUnreadCalls }) => hasUnreadCalls))
    return { mark: 'note', text: `${text}; other calls could not be read`, ...rest };
  return { mark: leftOut.length > 0 || error > LARGE_ERROR ? 'note' : 'pass', text, ...rest };
}

/** Groups sites by source line, since several layers or ranks can share one. */
export function sitesByLine({ report }: Diagnosis): CallSite[][] {
  return [...groupBy(report.calls, ({ file, line }) => `${line} ${file}`).values()];
}

function isAt(finding: Finding, { file, line }: CallSite): boolean {
  return finding.file === file && finding.line === line;
}

/** The finding may be on another line, such as the one that made the mask or the NaN. */
function concerns(finding: Finding, site: CallSite, { report, overview }: Diagnosis): boolean {
  const { call, layout, module, alsoIn = [], rank = site.rank } = finding.evidence;
  const shown =
    overview.calls.find((kept) => kept.call === call) ??
    overview.layouts.find(({ id }) => id === layout?.id);
  if (shown?.site === site.site) return true;
  const own = shown ? report.calls[shown.site] : finding;
  const isOnLine = own.file === site.file && own.line === site.line;
  const isInModule = module === null || [module, ...alsoIn].includes(site.module ?? '');
  return isOnLine && isInModule && rank === site.rank;
}

function figuresOf(sites: CallSite[], { report, overview }: Diagnosis): string[] {
  const largest = sites
    .flatMap(({ site }) => overview.history.at(site) ?? [])
    .reduce((most, { largestScore }) => Math.max(most, largestScore ?? -1), -1);
  const notable = notableHeadOf(report);
  const isHere = notable && sites.some(({ site }) => site === notable.site);
  return [
    ...(largest < 0 ? [] : [`largest score ${formatNumber(largest)}`]),
    ...(isHere
      ? [`${nameHead(report, notable)} ${report.heads?.movedFirst ? 'moved first' : 'stands out'}`]
      : []),
  ];
}
