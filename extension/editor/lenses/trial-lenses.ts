/** The lens that tries a finding's edit, and then applies it. */
import * as vscode from 'vscode';
import type { Services } from '../feature';
import { prepare } from '../fixes/prepare';
import type { Result } from '../results/result';
import { isSame, type Results } from '../results/results';

export function showTrialLenses({ results }: Services): vscode.Disposable {
  return vscode.languages.registerCodeLensProvider(
    { language: 'python', scheme: 'file' },
    {
      onDidChangeCodeLenses: results.onDidChange,
      provideCodeLenses: ({ uri }) => lensesIn(uri, results),
    },
  );
}

/** One for a line, from the newest result that has an edit for it. */
async function lensesIn(file: vscode.Uri, results: Results): Promise<vscode.CodeLens[]> {
  const lenses = new Map<number, vscode.CodeLens>();
  for (const result of results.all.filter(({ canRunAgain }) => canRunAgain)) {
    for (const [index, finding] of result.report.findings.entries()) {
      const { uri, range } = result.locate(finding);
      if (!isSame(uri, file) || lenses.has(range.start.line)) continue;
      const prepared = await prepare('fix', result, finding);
      if ('declined' in prepared) continue;
      const command = commandFor(result, index, prepared.title, results);
      lenses.set(range.start.line, new vscode.CodeLens(range, command));
    }
  }
  return [...lenses.values()];
}

function commandFor(result: Result, index: number, edit: string, results: Results): vscode.Command {
  const finding = result.report.findings[index];
  // A lens drops an ordinary space after an icon.
  if (results.trying === finding)
    return { title: '$(loading~spin)\u00a0Trying the fix… Cancel', command: 'attnscope.cancel' };
  const target = { arguments: [result.subject, index] };
  return finding.fix.trial?.outcome === 'passed'
    ? {
        title: '$(pass)\u00a0Apply the verified fix',
        tooltip: `${edit}. The script was run with it, and the finding was gone`,
        command: 'attnscope.applyFix',
        ...target,
      }
    : {
        title: 'Try this fix',
        tooltip: `${edit}, in a copy, and run the script with that`,
        command: 'attnscope.tryFix',
        ...target,
      };
}
