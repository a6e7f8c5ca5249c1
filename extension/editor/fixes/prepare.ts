/** Works out a finding's edit against the file as it is now in the editor. */
import { setTimeout } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import * as vscode from 'vscode';
import type { Edit } from '../../protocol/edits';
import type { Finding, Place } from '../../protocol/report';
import type { FixDiff } from '../../protocol/webview-messages';
import { inCell } from '../../fixes/in-cell';
import { cellOf, sourcesOf } from '../notebooks/documents';
import type { Result } from '../results/result';
import type { Outcome, SourceState } from '../../fixes';

export type ActionKind = 'fix' | 'ignore';

export type Ready = Exclude<Outcome, { declined: string }> & { document: vscode.TextDocument };

const TYPING_PAUSE_MS = 250;

/** Cached, since each parses the file twice and is requested on every cursor move. */
const lastOutcomes = new WeakMap<Edit | Finding, { state: SourceState; outcome: Outcome }>();

/** The titles of the edits that can be applied now, by the index of their finding. */
export async function applicableFixes(result: Result): Promise<Record<number, string>> {
  if (result.isStale) await pauseInTyping();
  const titles: Record<number, string> = {};
  for (const [index, finding] of result.report.findings.entries()) {
    const prepared = await prepare('fix', result, finding);
    if ('title' in prepared) titles[index] = prepared.title;
  }
  return titles;
}

/** Each finding's edit, as it would change its file now. */
export async function fixDiffs(result: Result): Promise<Record<number, FixDiff>> {
  const diffs: Record<number, FixDiff> = {};
  for (const [index, finding] of result.report.findings.entries()) {
    const prepared = await outcomeFor('fix', result, finding);
    if ('declined' in prepared) continue;
    const { fixDiffOf } = await import('../../fixes/diff');
    diffs[index] = fixDiffOf(prepared.document.fileName, prepared.document.getText(), prepared);
  }
  return diffs;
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

export async function prepare(
  kind: ActionKind,
  result: Result,
  finding: Finding,
): Promise<Ready | { declined: string }> {
  if (result.isExample) return { declined: 'the example is part of the extension' };
  return outcomeFor(kind, result, finding);
}

async function outcomeFor(
  kind: ActionKind,
  result: Result,
  finding: Finding,
): Promise<Ready | { declined: string }> {
  const edit = kind === 'fix' ? finding.fix.edit : undefined;
  if (kind === 'fix' && !edit) return { declined: 'the fix is not a change to one place' };
  const place = edit?.at ?? finding;
  const document = await openPython(place, result);
  if (!document) return { declined: 'its file is not here' };
  const { fixIn, ignoreIn } = await import('../../fixes');
  // The code may have changed between a capture's run and now.
  const isStale = result.isStale || !['script', 'cell'].includes(result.origin.kind);
  const state = { text: document.getText(), line: result.lineNow(place), isStale };
  const last = lastOutcomes.get(edit ?? finding);
  const known = isDeepStrictEqual(last?.state, state) ? last?.outcome : undefined;
  const make = (given: SourceState): Outcome =>
    edit ? fixIn(given, edit) : ignoreIn(given, finding.code);
  const cell = cellOf(document.uri);
  const outcome =
    known ?? (cell ? inCell(sourcesOf(cell.notebook), cell.index, state, make) : make(state));
  lastOutcomes.set(edit ?? finding, { state, outcome });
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
