import * as vscode from 'vscode';
import { compareCommands } from './captures/compare';
import { deleteCommand } from './captures/delete';
import { showCapturesInExplorer } from './captures/explorer';
import { openCommands } from './captures/open';
import { reproduceCommand } from './captures/reproduce';
import { shareCommands } from './captures/share';
import { Engines } from './engines';
import { explainCommands } from './explain/commands';
import type { Feature, Services } from './feature';
import { quickFixes } from './fixes/quick-fixes';
import { trialCommand } from './fixes/trials';
import { kernelTests } from './kernel-tests/commands';
import { showComparisonLenses } from './lenses/comparison-lenses';
import { showHovers } from './lenses/hovers';
import { showLenses } from './lenses/lenses';
import { showTrialLenses } from './lenses/trial-lenses';
import { notebooks } from './notebooks/commands';
import { Panel } from './panel/panel';
import { ResultPanel } from './panel/result-panel';
import { pausedCommands } from './paused/commands';
import { showCommands } from './results/commands';
import { showInProblems } from './results/diagnostics';
import { Results } from './results/results';
import { savedRuns } from './results/saved-runs';
import { showEngineInStatusBar } from './results/status';
import { showRunsTree } from './results/tree';
import { Checks } from './run/checks';
import { runCommands } from './run/commands';
import { doctorCommand } from './run/doctor';
import { EntryScripts } from './run/entry-scripts';
import { LaunchAnswers } from './run/launch-answers';
import { showLive } from './run/live';

const FEATURES: Feature[] = [
  runCommands,
  openCommands,
  showCommands,
  shareCommands,
  deleteCommand,
  compareCommands,
  reproduceCommand,
  explainCommands,
  doctorCommand,
  showLenses,
  // The editor puts a later provider's lens first, where a long verdict cannot push it out of view.
  showTrialLenses,
  showComparisonLenses,
  kernelTests,
  notebooks,
  pausedCommands,
  showHovers,
  showRunsTree,
  showCapturesInExplorer,
  showLive,
  showInProblems,
  quickFixes,
  trialCommand,
  showEngineInStatusBar,
  savedRuns,
];

export function activate(context: vscode.ExtensionContext): void {
  const kept = <T extends vscode.Disposable>(disposable: T): T => {
    context.subscriptions.push(disposable);
    return disposable;
  };
  const root = context.extensionUri;
  const output = kept(vscode.window.createOutputChannel('Attnscope'));
  const results = kept(new Results());
  const store = vscode.Uri.joinPath(context.globalStorageUri, 'captures').fsPath;
  const engines = kept(new Engines(vscode.Uri.joinPath(root, 'dist').fsPath, store, output));
  const createPanel = (name: string): Panel => kept(new Panel(`attnscope.${name}`, root, engines));
  const launchAnswers = new LaunchAnswers(context.workspaceState);
  const services: Services = {
    context,
    output,
    results,
    engines,
    createPanel,
    launchAnswers,
    checks: kept(new Checks(context, engines, results, output, launchAnswers)),
    entryScripts: new EntryScripts(context.workspaceState),
    resultPanel: kept(new ResultPanel(createPanel('heatmap'), results)),
  };
  for (const feature of FEATURES) kept(feature(services));
}
