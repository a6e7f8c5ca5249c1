import * as vscode from 'vscode';
import { Checks } from './checks';
import { doctorCommand } from './commands/doctor';
import { openCommands } from './commands/open';
import { runCommands } from './commands/run';
import { showCommands } from './commands/show';
import { showInProblems } from './diagnostics';
import { Engines } from './engines';
import { EntryScripts } from './entry-scripts';
import { explainCommands } from './explain/commands';
import type { Feature, Services } from './feature';
import { showLenses } from './lenses';
import { showLive } from './live';
import { Panel } from './panel';
import { ResultPanel } from './result-panel';
import { Results } from './results';
import { showEngineInStatusBar } from './status';

const FEATURES: Feature[] = [
  runCommands,
  openCommands,
  showCommands,
  explainCommands,
  doctorCommand,
  showLenses,
  showLive,
  showInProblems,
  showEngineInStatusBar,
];

export function activate(context: vscode.ExtensionContext): void {
  const kept = <T extends vscode.Disposable>(disposable: T): T => {
    context.subscriptions.push(disposable);
    return disposable;
  };
  const root = context.extensionUri;
  const output = kept(vscode.window.createOutputChannel('Attnscope'));
  const results = kept(new Results());
  const engines = kept(new Engines(vscode.Uri.joinPath(root, 'dist').fsPath, output));
  const createPanel = (name: string): Panel => kept(new Panel(`attnscope.${name}`, root, engines));
  const services: Services = {
    ...{ context, output, results, engines, createPanel },
    checks: kept(new Checks(context, engines, results, output)),
    entryScripts: new EntryScripts(context.workspaceState),
    resultPanel: new ResultPanel(createPanel('heatmap')),
  };
  kept(vscode.workspace.onDidChangeTextDocument(results.noteEdit.bind(results)));
  for (const feature of FEATURES) kept(feature(services));
}
