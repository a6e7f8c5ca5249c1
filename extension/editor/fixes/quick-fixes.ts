/** Offers a finding's edit as a quick fix, and applies it. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import type { Finding, Place } from '../../protocol/report';
import { type Feature, registerCommands } from '../feature';
import { PYTHON_DOCUMENTS } from '../notebooks/documents';
import { plainText } from '../plain-text';
import type { Result } from '../results/result';
import { isSame } from '../results/results';
import { reveal } from '../reveal';
import { type ActionKind, prepare, type Ready } from './prepare';

const COMMANDS = {
  fix: 'attnscope.applyFix',
  try: 'attnscope.tryFix',
  ignore: 'attnscope.ignoreFinding',
};

export const quickFixes: Feature = ({ results }) => {
  /** Each edit that was made, with the text that it left. */
  const made = new WeakMap<
    Finding,
    { kind: ActionKind; document: vscode.TextDocument; text: string }
  >();
  const apply = async (kind: ActionKind, subject?: vscode.Uri, index = 0): Promise<void> => {
    const result = results.required(subject);
    const finding = result.report.findings.at(index);
    if (!finding) throw usage('That finding is no longer there.', 'Check again.');
    const last = made.get(finding);
    if (last?.kind === kind && last.document.getText() === last.text) return;
    const prepared = await prepare(kind, result, finding);
    if ('declined' in prepared)
      throw usage(
        `The edit cannot be made safely, because ${prepared.declined}.`,
        finding.fix.summary,
      );
    await makeEdit(prepared);
    made.set(finding, { kind, document: prepared.document, text: prepared.document.getText() });
    void offerCheck(result, prepared.title);
  };
  return vscode.Disposable.from(
    registerCommands({
      applyFix: (subject?: vscode.Uri, index?: number) => apply('fix', subject, index),
      ignoreFinding: (subject?: vscode.Uri, index?: number) => apply('ignore', subject, index),
    }),
    vscode.languages.registerCodeActionsProvider(
      PYTHON_DOCUMENTS,
      { provideCodeActions: (document, range) => actionsAt(results.all, document, range) },
      { providedCodeActionKinds: [vscode.CodeActionKind.QuickFix] },
    ),
  );
};

async function actionsAt(
  results: Result[],
  document: vscode.TextDocument,
  { start, end }: vscode.Range,
): Promise<vscode.CodeAction[]> {
  const isHere = (result: Result, place: Place | undefined): boolean => {
    if (!place?.file || !isSame(result.locate(place).uri, document.uri)) return false;
    const row = (result.lineNow(place) ?? NaN) - 1;
    return row >= start.line && row <= end.line;
  };
  // Two scripts that share a model have the same finding in it.
  const actions = new Map<string, vscode.CodeAction[]>();
  for (const kind of ['fix', 'ignore'] as const) {
    for (const result of results) {
      for (const [index, finding] of result.report.findings.entries()) {
        const places = kind === 'fix' ? [finding, finding.fix.edit?.at] : [finding];
        if (!places.some((place) => isHere(result, place))) continue;
        const prepared = await prepare(kind, result, finding);
        if ('declined' in prepared) continue;
        const key = JSON.stringify([prepared.title, finding.file, finding.line]);
        if (actions.has(key)) continue;
        const offered = [actionOf(kind, prepared.title, result, index)];
        if (kind === 'fix' && result.canRunAgain)
          offered.push(actionOf('try', `Try this fix: ${prepared.title}`, result, index));
        actions.set(key, offered);
      }
    }
  }
  return [...actions.values()].flat();
}

/** The command computes the edit again, since the text may change while the menu is open. */
function actionOf(
  kind: keyof typeof COMMANDS,
  title: string,
  result: Result,
  index: number,
): vscode.CodeAction {
  const action = new vscode.CodeAction(plainText(title), vscode.CodeActionKind.QuickFix);
  action.command = { title, command: COMMANDS[kind], arguments: [result.subject, index] };
  action.isPreferred = kind === 'fix' && result.report.findings[index].fix.verified;
  return action;
}

/** It ends with the cursor at the change, since Undo goes to the editor that has the focus. */
async function makeEdit({ document, splices }: Ready): Promise<void> {
  const edit = new vscode.WorkspaceEdit();
  for (const { from, to, text } of splices) {
    const range = new vscode.Range(document.positionAt(from), document.positionAt(to));
    edit.replace(document.uri, range, text);
  }
  const fromEnd = document.getText().length - splices[splices.length - 1].to;
  if (!(await vscode.workspace.applyEdit(edit)))
    throw usage('The editor did not make the edit.', 'Check that the file is not read-only.');
  const cursor = document.positionAt(document.getText().length - fromEnd);
  await reveal(new vscode.Location(document.uri, cursor));
}

async function offerCheck({ subject, origin }: Result, title: string): Promise<void> {
  // A capture that was opened has no script to run.
  const actions = origin.kind === 'script' ? ['Check Again'] : [];
  const rerun =
    ' The kernel keeps the old code until you run that cell, and those that build on it.';
  const text = plainText(`Applied: ${title}.${origin.kind === 'cell' ? rerun : ''}`);
  if (await vscode.window.showInformationMessage(text, ...actions))
    await vscode.commands.executeCommand('attnscope.checkAgain', subject);
}
