/** A trial of a fix in words, the same in the terminal, the editor and the panel. */
import { shortPlace } from '../model/format';
import type { Finding } from '../protocol/report';
import type { Trial } from '../protocol/trial';
import { paragraphs } from './terminal';

export function describeTrial({ outcome, reason = '', edit }: Trial): string {
  if (!edit) return `No fix was tried, because ${reason}.`;
  return {
    passed: 'The fix works: the script was run with it, and the finding is gone.',
    failed: 'The fix does not work: the script was run with it, and the finding is still there.',
    'new-findings': 'The fix is not verified: the script was run with it, and has a new finding.',
    unproven: `The trial proves nothing, because ${reason}.`,
  }[outcome];
}

/** Rows of a label and its text. */
export function beforeAndAfter(finding: Finding, trial: Trial): [string, string][] {
  const { outcome, figure, remaining, newFindings } = trial;
  if (!trial.edit) return [];
  const reading = (side: 'before' | 'after'): string =>
    figure ? `; ${figure.label}: ${figure[side]}` : '';
  const absent = { passed: 'gone', 'new-findings': 'not reported', unproven: 'not known' };
  const after =
    outcome === 'failed' ? `still there, at ${shortPlace(remaining ?? finding)}` : absent[outcome];
  return [
    ['Before', `${finding.code} at ${shortPlace(finding)}${reading('before')}`],
    ['After', after + reading('after')],
    ...newFindings.map((each): [string, string] => [
      'New',
      `${each.severity} at ${shortPlace(each)}: ${each.title}`,
    ]),
  ];
}

export function formatTrial(finding: Finding, trial: Trial): string {
  const { edit } = trial;
  // A terminal's text may hold no tabs.
  const diff = edit?.diff.trimEnd().replaceAll('\t', '    ').split('\n') ?? [];
  return paragraphs([
    edit ? [`Tried on a copy: ${edit.title}.`, ...diff] : [],
    beforeAndAfter(finding, trial).map(([label, text]) => `${`${label}:`.padEnd(8)}${text}`),
    [`${describeTrial(trial)}${edit ? ' No file was changed.' : ''}`],
  ]);
}
