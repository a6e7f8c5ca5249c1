/** An explanation in words, the same in the terminal and the panel. */
import { grouped, listed } from '../model/format';
import type { ErrorFinding, ExplanationReport, LoggedError } from '../protocol/explanation';
import { paragraphs, placePrefix } from './terminal';

const RANKS_LISTED = 8;

export function describeOrigin({ logLine, ranks }: LoggedError): string {
  const line = `Line ${grouped(logLine)} of the log`;
  if (ranks.length === 0) return line;
  if (ranks.length > RANKS_LISTED) return `${line}, on ${ranks.length} ranks`;
  return `${line}, on rank${ranks.length > 1 ? 's' : ''} ${listed(ranks.map(String))}`;
}

export function findingsOf({ findings }: ExplanationReport, error: number): ErrorFinding[] {
  return findings.filter((finding) => finding.error === error);
}

/** `root` is the package's folder, which has the docs. */
export function formatExplanation(report: ExplanationReport, root: string): string {
  const { errors, notes, problem } = report;
  return paragraphs([
    ...errors.flatMap((error, at) => formatError(error, findingsOf(report, at), root)),
    ...(problem ? [[`Could not explain: ${problem.message}`, `  ${problem.nextStep}`]] : []),
    notes,
  ]);
}

function formatError(error: LoggedError, findings: ErrorFinding[], root: string): string[][] {
  const { text, doubt, check, script } = error;
  const [first] = findings;
  return [
    [
      `${describeOrigin(error)}: ${text}`,
      ...first.related.map((place) => `  ${placePrefix(place)}${place.message}`),
      ...(doubt ? [`  ${doubt}`] : []),
    ],
    ...findings.map((finding) => [
      `${placePrefix(finding)}${finding.certain ? finding.severity : 'possible cause'} [${finding.code}]`,
      `  ${finding.message}`,
      `  Fix: ${finding.fix.summary}`,
      `  More: ${root}/${finding.docs}`,
    ]),
    ...(check ? [[check, `  attnscope check ${asArgument(script)}`]] : []),
  ];
}

/** Users paste this line, and no quoting works in every shell, so an unusual path is left out. */
function asArgument(script = ''): string {
  if (/^(?!-)[\p{L}\d_./-]+$/u.test(script)) return script;
  return /^(?!-)[\p{L}\d_./\\: -]+$/u.test(script) ? `"${script}"` : 'SCRIPT';
}
