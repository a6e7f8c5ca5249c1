/** Asks which two runs to compare: the listed runs, the store's captures, or any folder. */
import { existsSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import type { Both, StoredRun } from '../../protocol/comparison';
import { shortCommand } from '../../text/comparison';
import { chooseFile, chooseFolder } from '../dialogs';
import type { Services } from '../feature';
import { plainText } from '../plain-text';

interface RunItem extends vscode.QuickPickItem {
  /** Absent for Browse. */
  capture?: string;
}

/** If only one run is given, it is B, the later one. */
export async function chooseRuns(
  services: Services,
  uris: vscode.Uri[],
): Promise<Both<string> | undefined> {
  if (uris.length > 2) throw usage(`${uris.length} runs are selected.`, 'Select one or two.');
  const given = uris.map((uri) => captureAt(uri, services));
  if (given.length === 2) return [given[0], given[1]];
  const { engines } = services;
  const stored = await engines.warm().request('stored', { store: engines.store });
  const items = itemsFor(stored, services);
  const later = given.at(0) ?? (await pick(items, 'Choose run B: the later one, as after a fix'));
  if (later === undefined) return undefined;

  const commandOf = (capture: string | undefined): string | undefined =>
    stored.find((run) => run.capture === capture)?.command.join('\n');
  const isAlike = ({ capture }: RunItem): number => Number(commandOf(capture) === commandOf(later));
  const others = items
    .filter(({ capture }) => capture !== later)
    .sort((one, other) => isAlike(other) - isAlike(one));
  const earlier = await pick(others, 'Choose run A, to compare it with: as before the fix');
  return earlier === undefined ? undefined : [earlier, later];
}

/** A script to run, or the folder of a capture, such as of `script` before an edit. */
export async function chooseReference(
  services: Services,
  script: vscode.Uri,
  given: vscode.Uri[],
): Promise<vscode.Uri | string | undefined> {
  if (given.length > 1)
    throw usage(`${given.length + 1} scripts are selected.`, 'Select one or two.');
  if (given.length === 1) return given[0];
  const { engines } = services;
  const stored = await engines.warm().request('stored', { store: engines.store });
  const earlier = stored.filter(({ command }) => command.includes(script.fsPath));
  const items = itemsFor(earlier, services).filter((item) =>
    earlier.some(({ capture }) => capture === item.capture),
  );
  const other: RunItem = { label: '$(file-code) Another script…' };
  const chosen =
    items.length > 0
      ? await vscode.window.showQuickPick([...items, other], {
          title: `Compare ${plainText(basename(script.fsPath))}`,
          placeHolder: 'Choose the reference: an earlier run of it, or another script',
        })
      : other;
  if (chosen !== other) return chosen?.capture;
  const defaultUri = vscode.Uri.joinPath(script, '..');
  return chooseFile({ title: 'Choose the reference', filters: { Python: ['py'] }, defaultUri });
}

/** Maps a script to its latest capture, and a manifest to its folder. */
function captureAt(uri: vscode.Uri, { results }: Services): string {
  const folder = basename(uri.fsPath) === 'manifest.json' ? dirname(uri.fsPath) : uri.fsPath;
  return results.of(uri)?.report.capture ?? folder;
}

function itemsFor(stored: StoredRun[], { results }: Services): RunItem[] {
  const when = (capture: string): string | undefined => {
    const run = stored.find((each) => each.capture === capture);
    return run && new Date(run.startedMs).toLocaleString(vscode.env.language);
  };
  const own = results.listed.flatMap(({ name, source, report }) =>
    source && 'capture' in source && existsSync(source.capture)
      ? {
          label: plainText(name),
          description: when(source.capture),
          detail: report.findings.at(0)?.code ?? report.verdict,
          capture: source.capture,
        }
      : [],
  );
  const earlier = stored
    .filter((run) => own.every(({ capture }) => capture !== run.capture))
    .map(({ capture, command }) => ({
      label: plainText(shortCommand(command)),
      description: when(capture),
      capture,
    }));
  return [...own, ...earlier];
}

async function pick(items: RunItem[], placeHolder: string): Promise<string | undefined> {
  const browse: RunItem = { label: '$(folder-opened) Browse…', detail: "Any capture's folder" };
  const chosen = await vscode.window.showQuickPick([...items, browse], {
    title: 'Compare Two Runs',
    placeHolder,
    matchOnDescription: true,
    ignoreFocusOut: true,
  });
  if (chosen !== browse) return chosen?.capture;
  return (await chooseFolder('Compare'))?.fsPath;
}
