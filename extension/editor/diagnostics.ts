import * as vscode from 'vscode';
import type { Finding, Severity } from '../protocol/report';
import { describeFix } from '../protocol/summary';
import type { Services } from './feature';
import { locate, type Result } from './results';

const SEVERITIES: Record<Severity, vscode.DiagnosticSeverity> = {
  error: vscode.DiagnosticSeverity.Error,
  warning: vscode.DiagnosticSeverity.Warning,
  note: vscode.DiagnosticSeverity.Information,
};

/** A collection per result, set once: the editor then moves its marks along with edits. */
export function showInProblems({ results, context }: Services): vscode.Disposable {
  const shown = new Map<Result, vscode.DiagnosticCollection>();
  const show = (current: Result[]): void => {
    for (const [result, collection] of shown) {
      if (current.includes(result)) continue;
      collection.dispose();
      shown.delete(result);
    }
    for (const result of current.filter((each) => !shown.has(each))) {
      const collection = vscode.languages.createDiagnosticCollection();
      collection.set(diagnosticsOf(result, context.extensionUri));
      shown.set(result, collection);
    }
  };
  const subscription = results.onDidChange(() => {
    show(results.all);
  });
  return vscode.Disposable.from(subscription, {
    dispose: () => {
      show([]);
    },
  });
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
      `${finding.message}\n${describeFix(finding)}`,
      finding.severity,
      { value: finding.code, target: vscode.Uri.joinPath(root, finding.docs) },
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
