/** The commands that run the user's script. */
import * as vscode from 'vscode';
import { usage } from '../../common/problems';
import { readCapture, readTensors } from '../captures/reading';
import { requireTrust } from '../engines';
import { type Feature, registerCommands } from '../feature';
import { askForGpu } from '../gpus';
import { CELL_SCHEME } from '../notebooks/documents';
import { offerComparison } from '../results/notifications';
import { present } from '../results/present';
import type { RunOptions } from '../results/result';

export const runCommands: Feature = (services) => {
  const { checks, entryScripts, launchAnswers, resultPanel, results } = services;
  const run = async (uri?: vscode.Uri, options?: RunOptions): Promise<unknown> => {
    requireTrust();
    const isInCell = !uri && vscode.window.activeTextEditor?.document.uri.scheme === CELL_SCHEME;
    if (isInCell && !options?.compile)
      return vscode.commands.executeCommand(`attnscope.${options?.watch ? 'watch' : 'check'}Cell`);
    return runScript(await entryScripts.scriptFor(pythonFile(uri)), options);
  };
  const runScript = async (script?: vscode.Uri, options?: RunOptions): Promise<unknown> => {
    const result = script && (await checks.check(script, options));
    // A comparison's outcome is in the panel's notes, even where nothing is wrong.
    const isComparison = result?.source !== undefined && options?.compile === 'compare';
    if (result && !isComparison) void offerComparison(result);
    return present(resultPanel, result, isComparison);
  };
  return registerCommands({
    check: run,
    watch: (uri?: vscode.Uri, options?: RunOptions) => run(uri, { ...options, watch: true }),
    checkCompiled: (uri?: vscode.Uri, options?: RunOptions) =>
      run(uri, { ...options, compile: 'compare' }),
    async checkOnCpu(uri?: vscode.Uri, options?: RunOptions) {
      const gpu = options?.gpu ?? (await askForGpu(pythonFile(uri)));
      return gpu === undefined ? undefined : run(uri, { ...options, cpu: true, gpu });
    },
    async checkAgain(uri?: vscode.Uri) {
      requireTrust();
      const { subject, origin, scriptHere, checkedCell } = results.required(uri);
      if (origin.kind === 'script') return runScript(subject, origin.options);
      if (origin.kind === 'cell') {
        if (!checkedCell)
          throw usage(
            'That cell is deleted, or its notebook is closed.',
            'Open the notebook, and check a cell there.',
          );
        return vscode.commands.executeCommand(
          `attnscope.${origin.watch ? 'watch' : 'check'}Cell`,
          checkedCell.document.uri,
        );
      }
      // It starts as this workspace's settings say. The capture's own command is never run.
      if (scriptHere) return runScript(scriptHere);
      if (origin.kind === 'kernel')
        return vscode.commands.executeCommand(
          'attnscope.testKernel',
          subject.with({ fragment: '' }),
          subject.fragment,
        );
      const result = await (origin.kind === 'capture'
        ? readCapture(services, subject, origin.gpu)
        : readTensors(services, subject, origin.options));
      return present(resultPanel, result, true);
    },
    chooseEntryScript: (uri?: vscode.Uri) => entryScripts.choose(pythonFile(uri)),
    async setArguments(uri?: vscode.Uri, options?: RunOptions) {
      const script = await entryScripts.scriptFor(pythonFile(uri));
      return script && (await launchAnswers.askForArguments(script))
        ? run(script, options)
        : undefined;
    },
    async setWorkingFolder(uri?: vscode.Uri, options?: RunOptions) {
      const script = await entryScripts.scriptFor(pythonFile(uri));
      return script && (await launchAnswers.askForFolder(script))
        ? run(script, options)
        : undefined;
    },
    cancel: () => checks.cancel(),
  });
};

export function pythonFile(given: vscode.Uri | undefined): vscode.Uri {
  const active = vscode.window.activeTextEditor?.document;
  const uri = given ?? (active?.languageId === 'python' ? active.uri : undefined);
  if (uri?.scheme === 'file') return uri;
  throw usage(
    'There is no saved Python file to check.',
    'Open your training script, or save this one.',
  );
}
