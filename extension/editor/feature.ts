/** What a feature of the editor is given, and how it adds its commands. */
import { isDeepStrictEqual } from 'node:util';
import * as vscode from 'vscode';
import { CheckProblem } from '../common/problems';
import type { Engines } from './engines';
import type { Panel } from './panel/panel';
import type { ResultPanel } from './panel/result-panel';
import { showProblem } from './results/notifications';
import type { Results } from './results/results';
import type { Checks } from './run/checks';
import type { EntryScripts } from './run/entry-scripts';
import type { LaunchAnswers } from './run/launch-answers';

export interface Services {
  context: vscode.ExtensionContext;
  output: vscode.OutputChannel;
  results: Results;
  engines: Engines;
  checks: Checks;
  entryScripts: EntryScripts;
  launchAnswers: LaunchAnswers;
  resultPanel: ResultPanel;
  /** A panel of the feature's own, which ends with the extension. */
  createPanel: (name: string) => Panel;
}

/** Listed in extension.ts. */
export type Feature = (services: Services) => vscode.Disposable;

const DOUBLE_CLICK_MS = 500;

/** Each becomes `attnscope.<name>`. The selection that a menu adds as a second argument is dropped. */
export function registerCommands(
  commands: Record<string, (...args: never[]) => unknown>,
): vscode.Disposable {
  return vscode.Disposable.from(
    ...Object.entries(commands).map(([name, command]) =>
      vscode.commands.registerCommand(
        `attnscope.${name}`,
        oncePerDoubleClick((...args) =>
          showingProblems(() =>
            command(...args.filter((each: unknown, at) => at === 0 || !Array.isArray(each))),
          ),
        ),
      ),
    ),
  );
}

type Command = (...args: never[]) => Promise<unknown>;

/** The same call again, while the first has only just begun, shares its outcome. */
function oncePerDoubleClick(command: Command): Command {
  let begun: { args: never[]; at: number; outcome: Promise<unknown> } | undefined;
  const isSame = (one: unknown, other: unknown): boolean =>
    one instanceof vscode.Uri ? one.toString() === String(other) : isDeepStrictEqual(one, other);
  return (...args) => {
    const isRepeat =
      begun?.args.length === args.length &&
      begun.args.every((each, at) => isSame(each, args[at])) &&
      performance.now() - begun.at < DOUBLE_CLICK_MS;
    if (begun && isRepeat) return begun.outcome;
    const outcome = command(...args).finally(() => {
      if (begun?.outcome === outcome) begun = undefined;
    });
    begun = { args, at: performance.now(), outcome };
    return outcome;
  };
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
