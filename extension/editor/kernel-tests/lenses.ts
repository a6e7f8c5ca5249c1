/** "Test this kernel", and what its last sweep found. */
import * as vscode from 'vscode';
import { counted } from '../../model/format';
import { commandFor, overallVerdict, withIconSpace } from '../lenses/verdict-lenses';
import type { Results } from '../results/results';
import { type KernelItems, subjectOf } from './items';

export function showKernelLenses(items: KernelItems, results: Results): vscode.Disposable {
  const commandsFor = (file: vscode.Uri, name: string): vscode.Command[] => {
    const subject = subjectOf(file, name);
    if (results.isRunning(subject))
      return [{ title: '$(loading~spin) Testing… Stop', command: 'attnscope.cancel' }];
    const test = {
      title: 'Test this kernel',
      tooltip: 'Run it on many shapes, layouts and options, and compare it with the replay',
      command: 'attnscope.testKernel',
      arguments: [file, name],
    };
    const result = results.of(subject);
    if (!result) return [test];
    const { findings } = result.report;
    const save = {
      title: 'Save as test',
      command: 'attnscope.saveKernelTest',
      arguments: [subject],
    };
    const verdict = overallVerdict(result);
    if (findings.length === 0) return [test, commandFor(verdict, result)];
    // Each finding has a lens on its own line, with its rule.
    return [
      test,
      save,
      commandFor({ ...verdict, text: counted(findings.length, 'fault') }, result),
    ];
  };
  return vscode.languages.registerCodeLensProvider(
    { language: 'python', scheme: 'file' },
    {
      onDidChangeCodeLenses: results.onDidChange,
      provideCodeLenses: (document) =>
        items
          .in(document)
          .flatMap(({ name, line }) =>
            commandsFor(document.uri, name).map(
              (command) =>
                new vscode.CodeLens(new vscode.Range(line, 0, line, 0), withIconSpace(command)),
            ),
          ),
    },
  );
}
