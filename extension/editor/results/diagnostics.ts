import * as vscode from 'vscode';
import type { Finding, Severity } from '../../protocol/report';
import { describeFix } from '../../text/summary';
import type { Services } from '../feature';
import type { Result } from './result';
import { isSame } from './results';

const SEVERITIES: Record<Severity, vscode.DiagnosticSeverity> = {
  error: vscode.DiagnosticSeverity.Error,
  warning: vscode.DiagnosticSeverity.Warning,
  note: vscode.DiagnosticSeverity.Information,
};

export function showInProblems({ results, context }: Services): vscode.Disposable {
  const collection = vscode.languages.createDiagnosticCollection('attnscope');
  let shown = '';
  const subscription = results.onDidChange(() => {
    const entries = results.all.flatMap((result) => diagnosticsOf(result, context.extensionUri));
    // A watch changes every second, and setting them again would close an open light bulb.
    const key = JSON.stringify(entries);
    if (key === shown) return;
    shown = key;
    collection.clear();
    collection.set(entries);
  });
  return vscode.Disposable.from(subscription, collection);
}

function diagnosticsOf(result: Result, root: vscode.Uri): [vscode.Uri, vscode.Diagnostic[]][] {
  const { findings, problem } = result.report;
  const entry = (
    location: vscode.Location,
    message: string,
    severity: Severity,
    code: vscode.Diagnostic['code'],
    related: Finding['related'] = [],
  ): [vscode.Uri, vscode.Diagnostic[]] => {
    const diagnostic = new vscode.Diagnostic(
      codeOnLine(location),
      result.isStale ? `Before your edit: ${message}` : message,
      SEVERITIES[severity],
    );
    diagnostic.source = 'Attnscope';
    diagnostic.code = code;
    diagnostic.relatedInformation = related.map(
      (place) => new vscode.DiagnosticRelatedInformation(result.locate(place), place.message),
    );
    return [location.uri, [diagnostic]];
  };
  const entries = findings
    .filter((finding) => result.marks(finding))
    .map((finding) =>
      entry(
        result.locate(finding),
        `${finding.message}\n${describeFix(finding)}`,
        finding.severity,
        { value: finding.code, target: vscode.Uri.joinPath(root, finding.docs) },
        finding.related,
      ),
    );
  if (problem?.file && result.marks(problem)) {
    entries.push(
      entry(
        result.locate(problem),
        `${problem.message} ${problem.nextStep}`,
        'warning',
        problem.code,
      ),
    );
  }
  return entries;
}

/** The line without its indentation, where the file is open to tell. */
export function codeOnLine({ uri, range: { start } }: vscode.Location): vscode.Range {
  const document = vscode.workspace.textDocuments.find((open) => isSame(open.uri, uri));
  if (!document || start.line >= document.lineCount)
    return new vscode.Range(start, start.with({ character: 1000 }));
  const line = document.lineAt(start.line);
  return new vscode.Range(
    start.with({ character: line.firstNonWhitespaceCharacterIndex }),
    line.range.end,
  );
}
