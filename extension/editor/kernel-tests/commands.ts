/** Testing a kernel from a lens, the palette or the Testing view, and saving its failures. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { chooseDestination } from '../dialogs';
import { requireTrust } from '../engines';
import { type Feature, registerCommands, showingProblems } from '../feature';
import { locationOf } from '../results/result';
import { reveal } from '../reveal';
import { pythonFile } from '../run/commands';
import { KernelItems } from './items';
import { showKernelLenses } from './lenses';
import { runTests } from './runs';

export const kernelTests: Feature = (services) => {
  const { results, engines } = services;
  const controller = vscode.tests.createTestController('attnscope.kernels', 'Attention kernels');
  const items = new KernelItems(controller);
  const profile = controller.createRunProfile(
    'Sweep',
    vscode.TestRunProfileKind.Run,
    async (request) => {
      await showingProblems(() => runTests(services, controller, request));
    },
  );
  const commands = registerCommands({
    async testKernel(uri?: vscode.Uri, given?: string) {
      requireTrust();
      const file = pythonFile(uri);
      const name = given ?? (await chooseKernel(items, file));
      if (name === undefined) return undefined;
      const request = new vscode.TestRunRequest(
        [items.itemFor(file, name)],
        [],
        profile,
        false,
        true,
      );
      return runTests(services, controller, request);
    },
    async saveKernelTest(uri?: vscode.Uri, to?: vscode.Uri) {
      const { source, report } = results.required(uri);
      const { findings, kernel } = report;
      if (!kernel || !source || !('sweep' in source) || findings.length === 0)
        throw usage('There is no failing input to save.', 'Click "Test this kernel" first.');
      const name = kernel.name
        .replace(/([a-z\d])([A-Z])/g, '$1_$2')
        .replace('.', '_')
        .toLowerCase();
      const dialog = { saveLabel: 'Save as Test', filters: { Python: ['py'] } };
      const target = to ?? (await chooseDestination(`test_${name}.py`, dialog));
      if (!target) return;
      // The dialog has asked before it replaces a file.
      await engines
        .warm()
        .request('saveTest', { sweep: source.sweep, findings, out: target.fsPath, replaces: !to });
      await reveal(locationOf({ file: target.fsPath, line: 1 }));
    },
  });
  return vscode.Disposable.from(commands, showKernelLenses(items, results), items, controller);
};

async function chooseKernel(items: KernelItems, file: vscode.Uri): Promise<string | undefined> {
  const names = items.in(await vscode.workspace.openTextDocument(file)).map(({ name }) => name);
  if (names.length > 1) return vscode.window.showQuickPick(names, { title: 'Which kernel?' });
  return (
    names.at(0) ??
    vscode.window.showInputBox({ title: 'The name of a function or class that takes q, k and v' })
  );
}
