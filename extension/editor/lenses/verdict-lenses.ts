/** The lenses that say what a run found. */
import type * as vscode from 'vscode';
import type { Place } from '../../protocol/report';
import type { Opening } from '../../protocol/webview-messages';
import { sitesByLine, type SiteVerdict, verdictOn } from '../../text/site-verdict';
import { describeClean, describeFix, isWhollyClean } from '../../text/summary';
import { plainText } from '../plain-text';
import type { Result } from '../results/result';
import { isSame } from '../results/results';

type Verdict = Pick<SiteVerdict, 'mark' | 'text'> & {
  detail?: string;
  figures?: string[];
  opening?: Opening;
};

export const ICONS: Record<SiteVerdict['mark'], string> = {
  error: 'error',
  warning: 'warning',
  note: 'info',
  pass: 'pass',
};

/** By line, from the newest result that says anything of it. */
export function verdictsIn(file: vscode.Uri, results: Result[]): Map<number, vscode.Command> {
  const verdicts = new Map<number, vscode.Command>();
  for (const result of results) {
    const add = (place: Place, verdict: () => Verdict): void => {
      const { uri, range } = result.locate(place);
      if (place.file && result.marks(place) && isSame(uri, file) && !verdicts.has(range.start.line))
        verdicts.set(range.start.line, commandFor(verdict(), result));
    };
    const { findings } = result.report;
    const lines = sitesByLine(result);
    findings.forEach((finding, at) => {
      const { severity: mark, title: text, message: detail, file, line } = finding;
      const sites = lines.find(([site]) => site.file === file && site.line === line);
      const figures = sites && verdictOn(sites, result).figures;
      add(finding, () => ({ mark, text, detail, figures, opening: { finding: at } }));
    });
    for (const sites of lines) add(sites[0], () => verdictOn(sites, result));
  }
  return verdicts;
}

export function overallVerdict({ report }: Result): Verdict {
  const { findings, problem } = report;
  const first = findings.at(0);
  if (problem && report.verdict !== 'faulty')
    return {
      mark: 'warning',
      text: `Could not check: ${problem.message}`,
      detail: problem.nextStep,
    };
  if (first) {
    const more = findings.length > 1 ? ` (and ${findings.length - 1} more)` : '';
    const detail = `${first.message}\n\n${describeFix(first)}`;
    const extent = report.verdict === 'clean' ? [describeClean(report)] : [];
    return { mark: first.severity, text: first.title + more, detail, figures: extent };
  }
  return { mark: isWhollyClean(report) ? 'pass' : 'note', text: describeClean(report) };
}

export function commandFor(verdict: Verdict, result: Result): vscode.Command {
  const { mark, text, detail, figures = [], opening } = verdict;
  const start = result.isStale ? '$(history) Before your edit:' : `$(${ICONS[mark]})`;
  const title = `${start} ${plainText([text, ...figures].join(' · '))}`;
  const { problem, findings } = result.report;
  return problem && findings.length === 0 && !opening && !result.isRestored
    ? { title, tooltip: detail, command: 'attnscope.showOutput' }
    : {
        title,
        tooltip: detail,
        command: 'attnscope.showResults',
        arguments: [result.subject, opening],
      };
}

/** A lens drops an ordinary space after an icon. */
export function withIconSpace(command: vscode.Command): vscode.Command {
  return { ...command, title: command.title.replace(/^(\$\(\S+\)) /, '$1\u00a0') };
}
