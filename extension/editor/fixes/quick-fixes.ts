/** Offers a finding's edit as a quick fix, and applies it. */
import { setTimeout } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { usage } from '../../common/problems';
import type { Edit } from '../../protocol/edits';
import type { Finding, Place } from '../../protocol/report';
import { type Feature, registerCommands } from '../feature';
import { plainText } from '../plain-text';
import type { Result } from '../results/result';
import { columnFor } from '../reveal';
import type { Outcome, Situation } from '.';
import * as vscode from 'vscode';

type Remedy = 'fix' | 'ignore';
type Ready = Exclude<Outcome, { declined: string }> & { document: vscode.TextDocument };

const TYPING_PAUSE_MS = 250;
/** Each takes two parses of the file, and is asked for whenever the cursor or a result moves. */
const lastOutcomes = new WeakMap<Edit | Finding, { situation: Situation; outcome: Outcome }>();

export const quickFixes: Feature = ({ results }) => {
  const apply = async (remedy: Remedy, subject?: vscode.Uri, index = 0): Promise<void> => {
    const result = results.required(subject);
    const finding = result.report.findings.at(index);
    if (!finding) throw usage('That finding is no longer there.', 'Check again.');
    const prepared = await prepare(remedy, result, finding);
    if ('declined' in prepared)
      throw usage(
        `The edit cannot be made safely, because ${prepared.declined}.`,
        finding.fix.summary,
      );
    await makeEdit(prepared);
    void offerCheck(result, prepared.title);
  };
  return vscode.Disposable.from(
    registerCommands({
      applyFix: (subject?: vscode.Uri, index?: number) => apply('fix', subject, index),
      ignoreFinding: (subject?: vscode.Uri, index?: number) => apply('ignore', subject, index),
    }),
    vscode.languages.registerCodeActionsProvider(
      { language: 'python', scheme: 'file' },
      { provideCodeActions: (document, range) => actionsAt(results.all, document, range) },
      { providedCodeActionKinds: [vscode.CodeActionKind.QuickFix] },
    ),
  );
};

/** By the index of each finding that `attnscope.applyFix` could mend now, the edit's title. */
export async function applicableFixes(result: Result): Promise<Record<number, string>> {
  if (result.isStale) await pauseInTyping();
  const titles: Record<number, string> = {};
  for (const [index, finding] of result.report.findings.entries()) {
    const prepared = await prepare('fix', result, finding);
    if ('title' in prepared) titles[index] = prepared.title;
  }
  return titles;
}

async function pauseInTyping(): Promise<void> {
  const versions = (): string =>
    vscode.workspace.textDocuments
      .flatMap(({ languageId, version }) => (languageId === 'python' ? version : []))
      .join();
  const before = versions();
  await setTimeout(TYPING_PAUSE_MS);
  if (versions() !== before) await pauseInTyping();
}

async function actionsAt(
  results: Result[],
  document: vscode.TextDocument,
  { start, end }: vscode.Range,
): Promise<vscode.CodeAction[]> {
  const isHere = (result: Result, place: Place | undefined): boolean => {
    if (!place?.file || result.locate(place).uri.fsPath !== document.uri.fsPath) return false;
    const row = (result.lineNow(place) ?? NaN) - 1;
    return row >= start.line && row <= end.line;
  };
  // Two scripts that share a model have the same finding in it.
  const actions = new Map<string, vscode.CodeAction>();
  for (const remedy of ['fix', 'ignore'] as const) {
    for (const result of results) {
      for (const [index, finding] of result.report.findings.entries()) {
        const places = remedy === 'fix' ? [finding, finding.fix.edit?.at] : [finding];
        if (!places.some((place) => isHere(result, place))) continue;
        const prepared = await prepare(remedy, result, finding);
        if ('declined' in prepared) continue;
        const key = JSON.stringify([prepared.title, finding.file, finding.line]);
        if (!actions.has(key)) actions.set(key, actionOf(remedy, prepared.title, result, index));
      }
    }
  }
  return [...actions.values()];
}

/** The command prepares the edit anew, since the text may change while the menu is open. */
function actionOf(remedy: Remedy, title: string, result: Result, index: number): vscode.CodeAction {
  const action = new vscode.CodeAction(plainText(title), vscode.CodeActionKind.QuickFix);
  const command = remedy === 'fix' ? 'attnscope.applyFix' : 'attnscope.ignoreFinding';
  action.command = { title, command, arguments: [result.subject, index] };
  action.isPreferred = remedy === 'fix' && result.report.findings[index].fix.verified;
  return action;
}

async function prepare(
  remedy: Remedy,
  result: Result,
  finding: Finding,
): Promise<Ready | { declined: string }> {
  const edit = remedy === 'fix' ? finding.fix.edit : undefined;
  if (remedy === 'fix' && !edit) return { declined: 'its cure is not a local one' };
  if (result.origin.kind === 'capture' && result.origin.isExample)
    return { declined: 'the example is part of the extension' };
  const place = edit?.at ?? finding;
  const document = await openPython(place, result);
  if (!document) return { declined: 'its file is not here' };
  const { fixIn, ignoreIn } = await import('.');
  // What became of the code between a capture's run and its opening is not known.
  const isStale = result.isStale || result.origin.kind !== 'script';
  const situation = { text: document.getText(), line: result.lineNow(place), isStale };
  const last = lastOutcomes.get(edit ?? finding);
  const known = isDeepStrictEqual(last?.situation, situation) ? last?.outcome : undefined;
  const outcome = known ?? (edit ? fixIn(situation, edit) : ignoreIn(situation, finding.code));
  lastOutcomes.set(edit ?? finding, { situation, outcome });
  return { ...outcome, document };
}

/** A capture may name any file, or one of another machine. */
async function openPython(place: Place, result: Result): Promise<vscode.TextDocument | undefined> {
  if (!place.file) return undefined;
  const document = await vscode.workspace
    .openTextDocument(result.locate(place).uri)
    .then(undefined, () => undefined);
  return document?.languageId === 'python' ? document : undefined;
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
  await vscode.window.showTextDocument(document, {
    viewColumn: columnFor(document.uri),
    selection: new vscode.Range(cursor, cursor),
  });
}

async function offerCheck({ subject, origin }: Result, title: string): Promise<void> {
  // A capture that was opened has no script to run.
  const actions = origin.kind === 'script' ? ['Check Again'] : [];
  const text = plainText(`Applied: ${title}.`);
  if (await vscode.window.showInformationMessage(text, ...actions))
    await vscode.commands.executeCommand('attnscope.checkAgain', subject);
}
