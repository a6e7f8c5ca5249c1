/** `attnscope.compareRuns`: two captures in, a page with their first difference out. */
import * as vscode from 'vscode';
import type { RunComparison } from '../../protocol/comparison';
import { requireTrust } from '../engines';
import { type Feature, showingProblems } from '../feature';
import { workspaceRoots } from './reading';
import { chooseRuns } from './run-choice';

export const compareCommand: Feature = (services) => {
  const panel = services.createPanel('comparison');
  const compare = (given: vscode.Uri[]): Promise<RunComparison | undefined> =>
    showingProblems(async () => {
      requireTrust();
      const captures = await chooseRuns(services, given);
      if (!captures) return undefined;
      const compared = await services.engines.withProgress('Comparing two runs', (engine) =>
        engine.request('compare', { captures, roots: workspaceRoots() }),
      );
      const swap = (): unknown => compare(captures.toReversed().map((at) => vscode.Uri.file(at)));
      const content = { type: 'comparison', ...compared } as const;
      panel.show({ title: 'Two runs', content, captures, actions: { swap } });
      return compared.comparison;
    });
  // Not through `registerCommands`, which drops the selection that a menu passes second.
  return vscode.commands.registerCommand(
    'attnscope.compareRuns',
    (a?: vscode.Uri, b?: vscode.Uri | vscode.Uri[]) =>
      compare((Array.isArray(b) ? b : [a, b]).filter((each) => each instanceof vscode.Uri)),
  );
};
