import * as vscode from 'vscode';
import { Checks } from './checks';
import { compareCommand } from './commands/compare';
import { doctorCommand } from './commands/doctor';
import { openCommands } from './commands/open';
import { reproduceCommand } from './commands/reproduce';
import { runCommands } from './commands/run';
import { shareCommands } from './commands/share';
import { showCommands } from './commands/show';
import { showInProblems } from './diagnostics';
import { Engines } from './engines';
import { EntryScripts } from './entry-scripts';
import { showCapturesInExplorer } from './explorer';
import { explainCommands } from './explain/commands';
import type { Feature, Services } from './feature';
import { showHovers } from './hovers';
import { showLenses } from './lenses';
import { showLive } from './live';
import { Panel } from './panel';
import { quickFixes } from './quick-fixes';
import { ResultPanel } from './result-panel';
import { Results } from './results';
import { showEngineInStatusBar } from './status';
import { showRunsTree } from './tree/provider';

const FEATURES: Feature[] = [
  runCommands,
  openCommands,
  showCommands,
  shareCommands,
  compareCommand,
  reproduceCommand,
  explainCommands,
  doctorCommand,
  showLenses,
  showHovers,
  showRunsTree,
  showCapturesInExplorer,
  showLive,
  showInProblems,
  quickFixes,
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
    resultPanel: kept(new ResultPanel(createPanel('heatmap'), results)),
  };
  for (const feature of FEATURES) kept(feature(services));
}
