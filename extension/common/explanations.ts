/** Limits and empty results of `explain`, shared by the editor and the command line. */
import { grouped } from '../model/format';
import type { Explanation, ExplanationProblem, ExplanationReport } from '../protocol/explanation';
import type { Place } from '../protocol/report';

export const LOG_LIMIT = { bytes: 128 * 2 ** 20, lines: 4_000_000 };

export function unexplained(problem: ExplanationProblem): Explanation {
  return {
    report: { version: 1, verdict: 'unchecked', errors: [], findings: [], notes: [], problem },
    views: [],
  };
}

export function oversizedLog(): Explanation {
  return unexplained({
    code: 'bad-log',
    message: `The log is over the limit of ${LOG_LIMIT.bytes / 2 ** 20} MiB or ${grouped(LOG_LIMIT.lines)} lines.`,
    nextStep: 'Give only its end, for example with tail -n 100000.',
  });
}

export function placesIn({ findings }: ExplanationReport): Place[] {
  return findings.flatMap((finding) => [finding, ...finding.related]).filter(({ file }) => file);
}
