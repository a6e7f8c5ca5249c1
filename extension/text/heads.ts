/** What the readings of a model's heads show, in words. */
import { counted, formatNumber } from '../model/format';
import { OUTLIER_RATIO } from '../model/head-health';
import type { CallSite, HeadLevel, Report } from '../protocol/report';
import { describeSite } from './summary';

export function nameHead(
  { calls }: Report,
  { site, head }: { site: number; head: number },
): string {
  const name = describeSite(calls[site]);
  const namesakes = calls.filter((each) => describeSite(each) === name);
  return `${name}${distinctionOf(calls[site], namesakes)}, head ${head}`;
}

/** What to add to a name that all of `namesakes` have: its line, or else its place among them. */
export function distinctionOf(site: CallSite, namesakes: CallSite[]): string {
  if (namesakes.length < 2) return '';
  const hasOwnLines = new Set(namesakes.map(({ line }) => line)).size === namesakes.length;
  return hasOwnLines
    ? ` (line ${site.line})`
    : ` (${namesakes.indexOf(site) + 1} of ${namesakes.length})`;
}

export function describeMovement(report: Report): string | undefined {
  const moved = report.heads?.movedFirst;
  if (!moved) return undefined;
  const { before, after, latest, movedWithIt, followed, followedFrom = 0 } = moved;
  const at = ({ score, step }: HeadLevel): string => `${formatNumber(score)} at step ${step}`;
  const since = latest.step > after.step ? `, and ${at(latest)}` : '';
  const name = nameHead(report, moved);
  return [
    movedWithIt > 0
      ? `${movedWithIt + 1} heads moved first, in the same steps. The furthest is ${name}:`
      : `${name} moved first:`,
    `its largest score went from ${at(before)} to ${at(after)}${since}.`,
    before.entropy !== undefined &&
      latest.entropy !== undefined &&
      `Its entropy went from ${formatNumber(before.entropy)} to ${formatNumber(latest.entropy)}.`,
    followed > 0 && `${counted(followed, 'more head')} followed, from step ${followedFrom}.`,
  ]
    .filter(Boolean)
    .join(' ');
}

/** Some heads of healthy trained models stand out too, so this is no finding. */
export function describeStandout(report: Report): string | undefined {
  if (!report.heads) return undefined;
  const { largest, medianScore } = report.heads;
  if (!(medianScore > 0 && largest.score > OUTLIER_RATIO * medianScore)) return undefined;
  const ratio = formatNumber(largest.score / medianScore);
  return `${nameHead(report, largest)} stands out: its largest score is ${formatNumber(largest.score)} at step ${largest.step}, ${ratio} times the median head's.`;
}

/** The head that moved first, or else one that stands out. */
export function notableHeadOf(report: Report): { site: number; head: number } | undefined {
  return report.heads?.movedFirst ?? (describeStandout(report) ? report.heads?.largest : undefined);
}
