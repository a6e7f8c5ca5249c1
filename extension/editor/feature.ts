/** What a feature of the editor is given, and how it adds its commands. */
import * as vscode from 'vscode';
import { CheckProblem } from '../common/problems';
import type { Engines } from './engines';
import type { Panel } from './panel/panel';
import type { ResultPanel } from './panel/result-panel';
import { showProblem } from './results/notifications';
import type { Results } from './results/results';
import type { Checks } from './run/checks';
import type { EntryScripts } from './run/entry-scripts';

export interface Services {
  context: vscode.ExtensionContext;
  output: vscode.OutputChannel;
  results: Results;
  engines: Engines;
  checks: Checks;
  entryScripts: EntryScripts;
  resultPanel: ResultPanel;
  /** A panel of the feature's own, which ends with the extension. */
  createPanel: (name: string) => Panel;
}

/** Listed in extension.ts. */
export type Feature = (services: Services) => vscode.Disposable;

/** Each becomes `attnscope.<name>`. The selection that a menu adds as a second argument is dropped. */
export function registerCommands(
  commands: Record<string, (...args: never[]) => unknown>,
): vscode.Disposable {
  return vscode.Disposable.from(
    ...Object.entries(commands).map(([name, command]) =>
      vscode.commands.registerCommand(`attnscope.${name}`, (...args: never[]) =>
        showingProblems(() =>
          command(...args.filter((each: unknown, at) => at === 0 || !Array.isArray(each))),
        ),
      ),
    ),
  );
}

export async function showingProblems<T>(work: () => T): Promise<Awaited<T> | undefined> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof CheckProblem)) throw error;
    if (error.problem.code !== 'cancelled') void showProblem(error.problem);
    return undefined;
  }
}
