/** `attnscope.compareRuns`: two captures in, a page with their first difference out. */
import * as vscode from 'vscode';
import type { Both, ComparedRuns, RunComparison } from '../../protocol/comparison';
import { requireTrust } from '../engines';
import { type Feature, registerCommands, type Services } from '../feature';

export const compareCommand: Feature = (services) => {
  const panel = services.createPanel('comparison');
  const compare = async (captures: Both<string>): Promise<RunComparison> => {
    const compared = await compareInEngine(services, captures);
    const swap = (): unknown =>
      vscode.commands.executeCommand(
        'attnscope.compareRuns',
        ...captures.toReversed().map((folder) => vscode.Uri.file(folder)),
      );
    panel.show({
      title: 'Two runs',
      content: { type: 'comparison', ...compared },
      actions: { swap },
    });
    return compared.comparison;
  };
  return registerCommands({
    async compareRuns(a?: vscode.Uri, b?: vscode.Uri) {
      requireTrust();
      const { chooseRuns } = await import('../run-choice');
      const captures = await chooseRuns(services, a, b);
      return captures && compare(captures);
    },
  });
};

/** In an engine of its own, which Cancel can end. */
async function compareInEngine(
  { engines }: Services,
  captures: Both<string>,
): Promise<ComparedRuns> {
  const roots = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri.fsPath);
  const engine = engines.create();
  const location = vscode.ProgressLocation.Notification;
  try {
    return await vscode.window.withProgress(
      { title: 'Comparing two runs', location, cancellable: true },
      (_, token) => {
        token.onCancellationRequested(() => engine.stop());
        return engine.request('compare', { captures, roots });
      },
    );
  } finally {
    engines.park(engine);
  }
}
