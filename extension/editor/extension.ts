import * as vscode from 'vscode';
import { CheckProblem, type Place, usage } from '../protocol/report';
import { formatDoctor } from '../protocol/text';
import type { TileFocus } from '../protocol/tiles';
import { Checks, type RunOptions } from './checks';
import { showInProblems } from './diagnostics';
import { Engines, requireTrust } from './engines';
import { EntryScripts } from './entry-scripts';
import { askForGpu, gpuChoices } from './gpus';
import { findInterpreter } from './interpreter';
import { Lenses } from './lenses';
import { showLive } from './live';
import { offerComparison, showProblem } from './notifications';
import { Panel } from './panel';
import { askReplayOptions, chooseTensorFile, type ReplayOptions } from './replay-options';
import { type Result, Results } from './results';
import { saveCapture } from './save-capture';
import { showEngineInStatusBar } from './status';
import { tileSubjectAt } from './tile-subjects';

type CommandOptions = ReplayOptions & RunOptions & { offset?: number };

export function activate(context: vscode.ExtensionContext): void {
  const dist = vscode.Uri.joinPath(context.extensionUri, 'dist');
  const output = vscode.window.createOutputChannel('Attnscope');
  const results = new Results();
  const engines = new Engines(dist.fsPath, output);
  const entryScripts = new EntryScripts(context.workspaceState);
  const checks = new Checks(context, engines, results, output);
  const panel = new Panel('attnscope.heatmap', dist, engines);
  const planner = new Panel('attnscope.tiles', dist, engines);

  const show = async (result: Result, opening?: TileFocus): Promise<void> => {
    panel.show(result, await gpuChoices(result.subject), opening);
  };
  const present = async (result: Result | undefined): Promise<Result['report'] | undefined> => {
    if (!result) return undefined;
    const { problem, findings } = result.report;
    if (problem) void showProblem(problem, result);
    if (findings.length > 0 || panel.isOpen) await show(result);
    return result.report;
  };

  const run = async (uri: vscode.Uri | undefined, options?: RunOptions): Promise<unknown> => {
    requireTrust();
    const script = await entryScripts.scriptFor(pythonFile(uri));
    const result = script && (await checks.check(script, options));
    // A comparison's outcome is in the panel's notes, even where nothing is wrong.
    if (result?.source && options?.compile === 'compare') await show(result);
    else if (result) void offerComparison(result);
    return present(result);
  };

  const commands: Record<string, (uri?: vscode.Uri, options?: CommandOptions) => unknown> = {
    check: (uri, options) => run(uri, options),
    watch: (uri, options) => run(uri, { ...options, watch: true }),
    compareCompiled: (uri, options) => run(uri, { ...options, compile: 'compare' }),
    async checkOnCpu(uri, options) {
      const gpu = options?.gpu ?? (await askForGpu(pythonFile(uri)));
      return gpu === undefined ? undefined : run(uri, { ...options, cpu: true, gpu });
    },
    saveCapture: (uri) => saveCapture(results.all.at(0), uri),
    async openCapture(uri) {
      const options = { canSelectFolders: true, canSelectFiles: false, openLabel: 'Open Capture' };
      const folder = uri ?? (await vscode.window.showOpenDialog(options))?.[0];
      const result = folder && (await checks.openCapture(folder));
      if (result && hasPictures(result)) await show(result);
      return present(result);
    },
    async replay(uri, given) {
      requireTrust();
      const file = uri ?? (await chooseTensorFile());
      const options = file && (given ?? (await askReplayOptions()));
      const result = file && options && (await checks.replay(file, options));
      if (result?.source) await show(result);
      return present(result);
    },
    async showHeatmap(uri) {
      const result = uri ? results.of(uri) : results.all.at(0);
      if (!result)
        throw usage(
          'There is no result to show yet.',
          'Click "Check backward pass" in a training script.',
        );
      await show(result);
    },
    async showTiles(uri, options) {
      const subject = await tileSubjectAt(uri, options?.offset);
      // A run knows what the source leaves open.
      for (const result of results.all.filter(({ isStale }) => !isStale)) {
        const at = result.overview.tilings.findIndex(({ place }) =>
          isSamePlace(place, subject.place),
        );
        if (at >= 0) return show(result, { subject: at, direction: 'backward' });
      }
      planner.showTiles(subject, await gpuChoices(uri));
    },
    async doctor() {
      const engine = engines.create();
      const python = await findInterpreter(vscode.window.activeTextEditor?.document.uri);
      const options = {
        location: vscode.ProgressLocation.Window,
        title: 'Attnscope: checking the set-up',
      };
      const doctor = await vscode.window.withProgress(options, () =>
        engine.request('doctor', { python }).finally(() => engine.stop()),
      );
      output.append(`\n${formatDoctor(doctor)}`);
      output.show(true);
      return doctor;
    },
    chooseEntryScript: (uri) => entryScripts.choose(pythonFile(uri)),
    cancel: () => checks.cancel(),
    showOutput() {
      output.show(true);
    },
    clear() {
      results.clear();
      panel.dispose();
    },
  };

  context.subscriptions.push(
    output,
    results,
    engines,
    checks,
    panel,
    planner,
    vscode.workspace.onDidChangeTextDocument(results.noteEdit.bind(results)),
    showLive(checks, panel, show),
    showInProblems(results, context.extensionUri),
    showEngineInStatusBar(results, engines),
    vscode.languages.registerCodeLensProvider(
      { language: 'python', scheme: 'file' },
      new Lenses(results, entryScripts),
    ),
    ...Object.entries(commands).map(([name, command]) =>
      vscode.commands.registerCommand(
        `attnscope.${name}`,
        async (uri?: vscode.Uri, options?: CommandOptions) => {
          try {
            return await command(uri, options);
          } catch (error) {
            if (!(error instanceof CheckProblem)) throw error;
            void showProblem(error.problem);
            return undefined;
          }
        },
      ),
    ),
  );
}

function pythonFile(given: vscode.Uri | undefined): vscode.Uri {
  const active = vscode.window.activeTextEditor?.document;
  const uri = given ?? (active?.languageId === 'python' ? active.uri : undefined);
  if (uri?.scheme === 'file') return uri;
  throw usage(
    'There is no saved Python file to check.',
    'Open your training script, or save this one.',
  );
}

function isSamePlace(one: Place | undefined, other: Place | undefined): boolean {
  return (
    one !== undefined && one.line === other?.line && vscode.Uri.file(one.file).fsPath === other.file
  );
}

function hasPictures({ overview }: Result): boolean {
  return (
    overview.calls.length +
      overview.layouts.length +
      overview.tilings.length +
      overview.ownKernels.length >
    0
  );
}
