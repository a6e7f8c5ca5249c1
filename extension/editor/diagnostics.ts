import * as vscode from 'vscode';
import type { Finding, Severity } from '../protocol/report';
import { locate, type Result, type Results } from './results';

const SEVERITIES: Record<Severity, vscode.DiagnosticSeverity> = {
  error: vscode.DiagnosticSeverity.Error,
  warning: vscode.DiagnosticSeverity.Warning,
  note: vscode.DiagnosticSeverity.Information,
};

/** Keeps the Problems panel equal to the results. */
export function showInProblems(results: Results): vscode.Disposable {
  const collection = vscode.languages.createDiagnosticCollection('attnscope');
  const subscription = results.onDidChange(() => {
    collection.clear();
    collection.set(results.all.flatMap(diagnosticsOf));
  });
  return vscode.Disposable.from(collection, subscription);
}

function diagnosticsOf(result: Result): [vscode.Uri, vscode.Diagnostic[]][] {
  const { findings, problem } = result.report;
  const entry = (
    location: vscode.Location,
    message: string,
    severity: Severity,
    code: string,
    related: Finding['related'] = [],
  ): [vscode.Uri, vscode.Diagnostic[]] => {
    const diagnostic = new vscode.Diagnostic(codeOnLine(location), message, SEVERITIES[severity]);
    diagnostic.source = 'Attnscope';
    diagnostic.code = code;
    diagnostic.relatedInformation = related.map(
      (place) => new vscode.DiagnosticRelatedInformation(locate(place, result), place.message),
    );
    return [location.uri, [diagnostic]];
  };
  const entries = findings.map((finding) =>
    entry(
      locate(finding, result),
      `${finding.message}\nFix: ${finding.fix.summary}`,
      finding.severity,
      finding.code,
      finding.related,
    ),
  );
  if (problem?.file) {
    entries.push(
      entry(
        locate(problem, result),
        `${problem.message} ${problem.nextStep}`,
        'warning',
        problem.code,
      ),
    );
  }
  return entries;
}

/** The line without its indentation, where the file is open to tell. */
function codeOnLine({ uri, range: { start } }: vscode.Location): vscode.Range {
  const document = vscode.workspace.textDocuments.find(
    (open) => open.uri.toString() === uri.toString(),
  );
  if (!document || start.line >= document.lineCount)
    return new vscode.Range(start, start.with({ character: 1000 }));
  const line = document.lineAt(start.line);
  return new vscode.Range(
    start.with({ character: line.firstNonWhitespaceCharacterIndex }),
    line.range.end,
  );
}
