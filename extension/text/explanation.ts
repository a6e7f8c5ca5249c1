/** An explanation in words, the same in the terminal and the panel. */
import { listed } from '../model/format';
import type { ErrorFinding, ExplanationReport, LoggedError } from '../protocol/explanation';
import type { Place } from '../protocol/report';
import { plain } from './report';

const RANKS_LISTED = 8;

export function describeOrigin({ logLine, ranks }: LoggedError): string {
  const line = `Line ${logLine.toLocaleString('en')} of the log`;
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
  const blocks = [
    ...errors.flatMap((error, at) => formatError(error, findingsOf(report, at), root)),
    ...(problem ? [[`Could not explain: ${problem.message}`, `  ${problem.nextStep}`]] : []),
    ...(notes.length > 0 ? [notes] : []),
  ];
  return plain(blocks.map((lines) => lines.join('\n')).join('\n\n'));
}

function formatError(error: LoggedError, findings: ErrorFinding[], root: string): string[][] {
  const { text, doubt, check, script } = error;
  const [first] = findings;
  return [
    [
      `${describeOrigin(error)}: ${text}`,
      ...first.related.map((place) => `  ${prefixOf(place)}${place.message}`),
      ...(doubt ? [`  ${doubt}`] : []),
    ],
    ...findings.map((finding) => [
      `${prefixOf(finding)}${finding.certain ? finding.severity : 'possible cause'} [${finding.code}]`,
      `  ${finding.message}`,
      `  Fix: ${finding.fix.summary}`,
      `  More: ${root}/${finding.docs}`,
    ]),
    ...(check ? [[check, `  attnscope check ${asArgument(script)}`]] : []),
  ];
}

function prefixOf({ file, line }: Place): string {
  return file && `${file}:${line}: `;
}

/** The line is there to be pasted, and no one quoting is safe in every shell. */
function asArgument(script = ''): string {
  if (/^(?!-)[\p{L}\d_./-]+$/u.test(script)) return script;
  return /^(?!-)[\p{L}\d_./\\: -]+$/u.test(script) ? `"${script}"` : 'SCRIPT';
}
